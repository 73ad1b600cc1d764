#pragma once

#include "cpu/simd/boxes.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/roi_align.h"
#include "cpu/simd/roi_pool.h"
#include "cpu/simd/scores.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
constexpr ComputeKernels<T> kCompute = {align_forward<T>,
                                        align_backward<T>,
                                        pool_forward<T>,
                                        unpool_scalars<T>,
                                        kMasksPay<T> ? unpool_vectors<T> : nullptr,
                                        overlaps_any<T>,
                                        descend<T, BoundsBlock<T>>,
                                        descend<T, BoxBlock<T>>,
                                        iou_row<T>,
                                        find_above<T>};

template <typename T>
constexpr CopyKernels<T> kCopy = {pack<T>, unpack<T>};

constexpr Kernels make_table(const char* name) {
  return {kCompute<float>,
          kCompute<double>,
          kCopy<Float16>,
          kCopy<BFloat16>,
          kCopy<float>,
          kCopy<double>,
          name};
}

}  // namespace
}  // namespace detection_ops::cpu
