#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#ifndef ELEMENT // the benchmark compiles this file for more types
#define ELEMENT int
#endif

ELEMENT sorted_sum(ELEMENT *values, int count) {
  thrust::device_vector<ELEMENT> on_device(values, values + count);
  thrust::sort(on_device.begin(), on_device.end());
  thrust::inclusive_scan(on_device.begin(), on_device.end(), on_device.begin());
  return thrust::reduce(on_device.begin(), on_device.end());
}
