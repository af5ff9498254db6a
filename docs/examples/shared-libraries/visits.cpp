#include "shapes.h"

int visits;

void visit_on_the_device() {
#pragma omp target
  visits++;
}
