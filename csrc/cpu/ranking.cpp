#include "cpu/ranking.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/order.h"
#include "cpu/tuning.h"

namespace detection_ops::cpu {
namespace {

// Stable, a byte at a time from the lowest.
template <typename Key>
void radix_sort(std::vector<std::pair<Key, int>>& items) {
  const auto digit = [](Key key, size_t place) { return (key >> (8 * place)) & 0xff; };
  std::array<std::array<int, 256>, sizeof(Key)> counts = {};
  for (const auto& item : items) {
    for (size_t place = 0; place < sizeof(Key); ++place) ++counts[place][digit(item.first, place)];
  }
  std::vector<std::pair<Key, int>> sorted(items.size());
  for (size_t place = 0; place < sizeof(Key); ++place) {
    auto& next = counts[place];
    int start = 0;
    for (int& slot : next) start += std::exchange(slot, start);
    for (const auto& item : items) sorted[next[digit(item.first, place)]++] = item;
    items.swap(sorted);
  }
}

}  // namespace

std::vector<int> rank_by_score(const Table& scores) {
  std::vector<int> rows(scores.rows);
  visit_score_key(scores, [&](auto key) {
    using Key = decltype(key);
    std::vector<std::pair<Key, int>> items(scores.rows);
    for (int row = 0; row < scores.rows; ++row) items[row] = {score_key<Key>(scores, row), row};
    if (scores.rows < tuning::kRadixSortFrom) {
      std::sort(items.begin(), items.end());
    } else {
      radix_sort(items);
    }
    for (int rank = 0; rank < scores.rows; ++rank) rows[rank] = items[rank].second;
  });
  return rows;
}

GroupNumbers number_groups(const Table& groups) {
  // An open-addressed table, at most half full, with Fibonacci hashing.
  constexpr int kFree = -1;
  int bits = 1;
  while ((int64_t{1} << bits) < int64_t{2} * groups.rows) ++bits;
  std::vector<int> slots(size_t{1} << bits, kFree);
  std::vector<uint64_t> keys;
  std::vector<int> of_row(groups.rows);
  for (int row = 0; row < groups.rows; ++row) {
    const uint64_t key = group_key(groups, row);
    size_t slot = ((key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL) >> (64 - bits);
    while (slots[slot] != kFree && keys[slots[slot]] != key) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] == kFree) {
      slots[slot] = static_cast<int>(keys.size());
      keys.push_back(key);
    }
    of_row[row] = slots[slot];
  }
  return {std::move(of_row), static_cast<int>(keys.size())};
}

}  // namespace detection_ops::cpu
