__device__ int scramble(int value) { return value * 37 % 101; }
