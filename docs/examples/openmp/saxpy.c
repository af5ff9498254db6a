#include <omp.h>
#include <stdio.h>

enum { N = 1000 };

int main(void) {
  float x[N], y[N], sum = 0;
  int on_device = 0;
  for (int i = 0; i < N; i++)
    x[i] = i, y[i] = 1;

#pragma omp target teams distribute parallel for map(to : x, y) reduction(+ : sum) reduction(| : on_device)
  for (int i = 0; i < N; i++) {
    sum += 2 * x[i] + y[i];
    on_device |= !omp_is_initial_device();
  }

  printf("sum = %.0f, computed on the %s\n", sum, on_device ? "device" : "host");
  return !on_device;
}
