// The maths has no branches, so the compiler vectorises these loops by itself.
#include "cpu/losses/simd/kernels.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

namespace detection_ops::cpu {
namespace {

template <bool kSquares, typename T>
void focal_loss_with(FocalRule<T> rule, const T* __restrict logits, const T* __restrict targets,
                     const T* __restrict grad, int count, T* __restrict result) {
  if (grad == nullptr) {
    for (int i = 0; i < count; ++i) {
      result[i] = rule.template evaluate<false, kSquares>(logits[i], targets[i] != 0);
    }
    return;
  }
  for (int i = 0; i < count; ++i) {
    result[i] = grad[i] * rule.template evaluate<true, kSquares>(logits[i], targets[i] != 0);
  }
}

template <typename T>
void focal_loss(FocalRule<T> rule, const T* logits, const T* targets, const T* grad, int count,
                T* result) {
  if (rule.squares()) return focal_loss_with<true>(rule, logits, targets, grad, count, result);
  focal_loss_with<false>(rule, logits, targets, grad, count, result);
}

}  // namespace

template <>
const LossSimd& simd_table_for<LossSimd, OPS_VECTOR_BYTES>() {
  static constexpr LossSimd kTable = {{focal_loss<float>}, {focal_loss<double>}};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
