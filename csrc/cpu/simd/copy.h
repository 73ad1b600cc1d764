// Copies that convert and transpose, as a table of functions (see dispatch.h).
#pragma once

#include "core/dtype.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

// Positions by channels, with any strides.
template <typename T>
struct Matrix {
  T* data;
  int64_t position_stride;
  int64_t channel_stride;
};

// Between a tensor of T, with any strides, and dense [positions, channels] values to compute on.
template <typename T>
struct CopyKernels {
  void (*pack)(Matrix<const T> from, int64_t positions, int channels, Wide<T>* to);
  void (*unpack)(const Wide<T>* from, int64_t positions, int channels, Matrix<T> to);
};

struct CopySimd : CopyKernels<Float16>,
                  CopyKernels<BFloat16>,
                  CopyKernels<float>,
                  CopyKernels<double> {};

}  // namespace detection_ops::cpu
