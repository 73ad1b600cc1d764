// Integer keys for NMS's two relations: the order of scores, and the equality of groups.
#pragma once

#include "core/views.h"

namespace detection_ops {

// Ascending keys are descending scores. -0.0 ties with 0.0 and NaN comes last. The largest Key is
// never returned, so `key + 1` is safe.
template <typename Key>
OPS_INLINE Key score_key(const Table& scores, int row) {
  using Score = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const auto score = scores.at<Score>(row);
  if (score != score) return ~Key{1};  // NOLINT(misc-redundant-expression)
  const Key bits = score == 0 ? 0 : bit_cast<Key>(score);
  return (bits & kSign) != 0 ? bits : ~bits & ~kSign;
}

// Calls `visit` with a value of the narrowest key type that orders `scores` exactly.
template <typename Visit>
void visit_score_key(const Table& scores, const Visit& visit) {
  return scores.dtype == DType::kFloat64 ? visit(uint64_t{}) : visit(uint32_t{});
}

// Equal ids have equal keys. All NaNs are one group.
OPS_INLINE uint64_t group_key(const Table& groups, int row) {
  return is_floating(groups.dtype) ? score_key<uint64_t>(groups, row)
                                   : static_cast<uint64_t>(groups.at<int64_t>(row));
}

}  // namespace detection_ops
