#pragma omp begin declare target
int visits = 40;
int visit(void) { return ++visits; }
#pragma omp end declare target
int visit_there(void) {
  int result = 0;
#pragma omp target map(from : result)
  result = visit();
  return result;
}
