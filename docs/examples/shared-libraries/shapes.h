#pragma omp begin declare target
extern int visits;    // in the library visits
int square(int side); // in the library shapes
#pragma omp end declare target

void visit_on_the_device();
