#pragma once
#include <vector>

void set_stiffness(int stiffness);
std::vector<int> after_steps(const std::vector<int> &positions, int steps);
long long energy(const std::vector<int> &positions);
std::vector<int> in_order(const std::vector<int> &positions);

#ifdef __HIP__
#include <hip/hip_runtime.h>
#include <stdexcept>

__device__ int force_at(int position);

inline void check(hipError_t status) {
  if (status != hipSuccess)
    throw std::runtime_error(hipGetErrorName(status));
}
#endif
