#include "shapes.h"
#include <new>

__constant__ int rectangle_sides[2];

struct Rectangle : Shape {
  __device__ int area() const override {
    visits++;
    return rectangle_sides[0] * rectangle_sides[1];
  }
};

__device__ const Shape *make_rectangle(void *memory) { return new (memory) Rectangle; }

__device__ int square(int side) {
  visits++;
  return side * side;
}
