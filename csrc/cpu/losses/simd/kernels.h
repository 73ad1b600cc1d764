// The losses' inner loops, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/losses/focal_loss.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

// T is float or double.
template <typename T>
struct LossKernels {
  // Over dense arrays. `targets` is one-hot, and `grad` is null in the forward pass.
  void (*focal_loss)(FocalRule<T> rule, const T* logits, const T* targets, const T* grad, int count,
                     T* result);
};

struct LossSimd : LossKernels<float>, LossKernels<double> {};

}  // namespace detection_ops::cpu
