#include "cpu/boxes/simd/kernels.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

#include "cpu/boxes/simd/overlap.h"
#include "cpu/boxes/simd/score_filter.h"

namespace detection_ops::cpu {
namespace {

template <typename Geometry>
constexpr BoxKernels<Geometry> make_kernels() {
  return {find_overlap<Geometry>, traverse_level<Geometry, BoundsBlock<typename Geometry::Scalar>>,
          traverse_level<Geometry, BoxBlock<Geometry>>, measure_row<Geometry>,
          measure_pairs<Geometry>};
}

}  // namespace

template <>
const BoxSimd& simd_table_for<BoxSimd, OPS_VECTOR_BYTES>() {
  static constexpr BoxSimd kTable = {make_kernels<Overlap<float>>(),
                                     make_kernels<Overlap<double>>(),
                                     make_kernels<RotatedOverlap<float>>(),
                                     make_kernels<RotatedOverlap<double>>(),
                                     {filter_scores<float>},
                                     {filter_scores<double>}};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
