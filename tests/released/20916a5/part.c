#pragma omp begin declare target
int step = 20;
#pragma omp end declare target
int part(void) {
  int result = 0;
#pragma omp target map(from : result)
  result = step + 1;
  return result;
}
