// One candidate against many kept boxes.
#pragma once

#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
bool overlaps_any(const Overlap<T>& overlap, const Box<T>& box, const BoxBlock<T>* first,
                  const BoxBlock<T>* last) {
  using P = Pack<T, BoxBlock<T>::kSize>;
  using V = typename P::Part;
  const Overlap<V> rule = {broadcast<V>(overlap.threshold), broadcast<V>(overlap.offset)};
  const Box<V> candidate = {broadcast<V>(box.x1), broadcast<V>(box.y1), broadcast<V>(box.x2),
                            broadcast<V>(box.y2)};
  const V area = rule.area(candidate);
  for (const BoxBlock<T>* block = first; block < last; ++block) {
    decltype(rule.intersect(candidate, candidate)) exceeded = {};
    OPS_UNROLL
    for (int i = 0; i < BoxBlock<T>::kSize; i += P::kLanes) {
      const Box<V> kept = {load<V>(block->x1 + i), load<V>(block->y1 + i), load<V>(block->x2 + i),
                           load<V>(block->y2 + i)};
      exceeded |= rule.exceeded(kept, load<V>(block->area + i), candidate, area);
    }
    if (any_lane(exceeded)) return true;
  }
  return false;
}

}  // namespace
}  // namespace detection_ops::cpu
