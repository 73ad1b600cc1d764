#include "cpu/boxes/simd/kernels.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

#include "cpu/boxes/simd/overlap.h"
#include "cpu/boxes/simd/score_filter.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
constexpr BoxKernels<T> make_kernels() {
  return {find_overlap<T>, traverse_level<T, BoundsBlock<T>>, traverse_level<T, BoxBlock<T>>,
          iou_row<T>, filter_scores<T>};
}

}  // namespace

template <>
const BoxSimd& simd_table_for<BoxSimd, OPS_VECTOR_BYTES>() {
  static constexpr BoxSimd kTable = {make_kernels<float>(), make_kernels<double>()};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
