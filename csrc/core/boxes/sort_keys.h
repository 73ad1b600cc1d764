// Radix-sortable integer keys for NMS's two relations: the order of scores, and the equality of
// groups.
#pragma once

#include "core/views.h"

namespace detection_ops {

// The narrowest key that orders values stored as T exactly.
template <typename T>
using KeyOf = std::conditional_t<sizeof(T) == sizeof(uint64_t), uint64_t, uint32_t>;

template <typename Key>
using ScoreOf = std::conditional_t<sizeof(Key) == sizeof(uint64_t), double, float>;

// Ascending keys are descending scores. -0.0 ties with 0.0 and NaN comes last. The largest key is
// never returned, so `key + 1` is safe.
template <typename Score>
OPS_INLINE KeyOf<Score> score_key(Score score) {
  using Key = KeyOf<Score>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if (is_nan(score)) return ~Key{1};
  const Key bits = score == 0 ? 0 : bit_cast<Key>(score);
  return (bits & kSign) != 0 ? bits : ~bits & ~kSign;
}

template <typename Key>
OPS_INLINE Key score_key(const View2d& scores, int row) {
  return score_key(scores.at<ScoreOf<Key>>(row));
}

// Calls `visit` with a value of the key type for scores of `dtype`.
template <typename Visit>
auto visit_score_key(DType dtype, const Visit& visit) {
  return dtype == DType::kFloat64 ? visit(uint64_t{}) : visit(uint32_t{});
}

// A candidate's total order: the smaller key is the higher score.
template <typename Key>
struct alignas(2 * sizeof(Key)) SortKey {
  Key score;
  uint32_t index;  // breaks ties

  // The sentinel, after every candidate.
  OPS_INLINE static SortKey last() { return {~Key{0}, ~0U}; }
  OPS_INLINE bool is_last() const { return index == ~0U; }

  OPS_INLINE bool operator<(const SortKey& other) const {
    return (score < other.score) | ((score == other.score) & (index < other.index));
  }
};

template <typename Score>
OPS_INLINE SortKey<KeyOf<Score>> sort_key_of(Score score, int index) {
  return {score_key(score), static_cast<uint32_t>(index)};
}

// Equal ids have equal keys. All NaNs are one group.
OPS_INLINE uint64_t group_key(const View2d& groups, int row) {
  return is_floating(groups.dtype) ? score_key<uint64_t>(groups, row)
                                   : static_cast<uint64_t>(groups.at<int64_t>(row));
}

// Fibonacci hashing, to `bits` bits. It keeps nearby ids apart.
OPS_INLINE uint64_t group_hash(uint64_t key, int bits) {
  return ((key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL) >> (64 - bits);
}

}  // namespace detection_ops
