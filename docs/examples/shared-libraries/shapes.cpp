#include "shapes.h"

int square(int side) {
  visits++;
  return side * side;
}
