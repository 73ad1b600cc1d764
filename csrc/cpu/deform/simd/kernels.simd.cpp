// Fills in the deformable ops' table of inner loops.
#include "cpu/deform/simd/kernels.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

#include "cpu/deform/simd/channel_loops.h"
#include "cpu/deform/simd/geometry.h"

namespace detection_ops::cpu {
namespace {

// Calls `visit` with a value of the map's type.
template <typename W, typename Visit>
OPS_INLINE void visit_map_type(const Samples<W>& s, const Visit& visit) {
  visit_floating(s.map_dtype, [&](auto value) {
    if constexpr (std::is_same_v<Wide<decltype(value)>, W>) visit(value);
  });
}

template <typename W>
void gather(const Samples<W>& s, bool adds, Rows<W> outputs) {
  visit_map_type(s, [&](auto value) { gather_from<decltype(value)>(s, adds, outputs); });
}

template <typename W>
void differentiate(Samples<W>& s, Rows<const W> grad_outputs) {
  visit_map_type(s, [&](auto value) { find_dots<decltype(value)>(s, grad_outputs); });
  (s.normalized ? find_gradients<true, W> : find_gradients<false, W>)(s, s.dots,
                                                                      s.grad_coordinates);
}

template <typename W>
constexpr DeformKernels<W> kKernels = {locate_samples<W>, gather<W>,  differentiate<W>,
                                       list_taps<W>,      scatter<W>, copy_short_rows<W>};

}  // namespace

template <>
const DeformSimd& simd_table_for<DeformSimd, OPS_VECTOR_BYTES>() {
  static constexpr DeformSimd kTable = {kKernels<float>, kKernels<double>};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
