#include "cpu/boxes/ranking.h"

#include "cpu/boxes/sort.h"

namespace detection_ops::cpu {

std::vector<int> rank_by_score(const View2d& scores) {
  return visit_score_key(scores.dtype, [&](auto key) {
    return sort_by(scores.rows, [&](int row) { return score_key<decltype(key)>(scores, row); });
  });
}

GroupNumbers::GroupNumbers(const View2d& groups) : of_row_(groups.rows) {
  if (groups.data == nullptr) return;
  // A hash table with linear probing, at most half full.
  constexpr int kFree = -1;
  int bits = 1;
  while ((int64_t{1} << bits) < int64_t{2} * groups.rows) ++bits;
  std::vector<int> slots(size_t{1} << bits, kFree);
  std::vector<uint64_t> keys;
  for (int row = 0; row < groups.rows; ++row) {
    const uint64_t key = group_key(groups, row);
    size_t slot = group_hash(key, bits);
    while (slots[slot] != kFree && keys[slots[slot]] != key) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] == kFree) {
      slots[slot] = static_cast<int>(keys.size());
      keys.push_back(key);
    }
    of_row_[row] = slots[slot];
  }
  count_ = static_cast<int>(keys.size());
}

}  // namespace detection_ops::cpu
