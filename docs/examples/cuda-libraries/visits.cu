#include "shapes.h"

__device__ int visits;

static __global__ void visit() { visits++; }

void visit_on_the_device() { visit<<<1, 1>>>(); }
