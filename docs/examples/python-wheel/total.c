#pragma omp begin declare target
static int total;
int add(int amount) { return total += amount; }
#pragma omp end declare target
