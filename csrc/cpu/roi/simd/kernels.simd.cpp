#include "cpu/roi/simd/kernels.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

#include "cpu/roi/simd/roi_align.h"
#include "cpu/roi/simd/roi_pool.h"
#include "cpu/roi/simd/rotated_align.h"
#include "cpu/roi/simd/rotated_fold.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
constexpr RoiKernels<T> make_kernels() {
  RoiKernels<T> kernels = {
      align_forward<T>,   align_small<T>,      align_backward<T>, rotated_fold<T>, clear_bins<T>,
      rotated_forward<T>, rotated_backward<T>, pool_forward<T>,   unpool_block<T>, nullptr};
  if constexpr (kHasMaskedScatter<T>) kernels.unpool_masked = unpool_masked<T>;
  return kernels;
}

}  // namespace

template <>
const RoiSimd& simd_table_for<RoiSimd, OPS_VECTOR_BYTES>() {
  static constexpr RoiSimd kTable = {make_kernels<float>(), make_kernels<double>()};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
