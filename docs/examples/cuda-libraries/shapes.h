// The library visits defines these.
extern __device__ int visits;
void visit_on_the_device();

// The library shapes defines these.
struct Shape {
  virtual __device__ int area() const = 0;
};
extern __constant__ int rectangle_sides[2];
__device__ int square(int side);
__device__ const Shape *make_rectangle(void *memory);
