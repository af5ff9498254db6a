#include "shapes.h"
#include <stdio.h>

int main() {
  int area = 0;
  visit_on_the_device();
#pragma omp target map(from : area)
  {
    area = square(7);
    visits++;
  }
  int on_the_host = visits; // still 0: all three visits were to the device's one copy
#pragma omp target update from(visits)
  printf("area %d, %d visits\n", area, visits - on_the_host);
}
