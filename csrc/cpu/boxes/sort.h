// Sorting by integer keys.
#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/boxes/sort_keys.h"
#include "cpu/boxes/tuning.h"
#include "cpu/boxes/variants.h"
#include "cpu/common/memory.h"

namespace detection_ops::cpu {

// A stable LSD radix sort by `field`, with `spare` as a second buffer. The two may change places.
// It takes a pass for each byte, but skips those that all items share.
template <typename Item, typename Field>
void radix_sort(Field Item::* field, int count, Item*& items, Item*& spare) {
  const auto digit = [&](const Item& item, size_t place) {
    return (item.*field >> (8 * place)) & 0xff;
  };
  std::array<std::array<int, 256>, sizeof(Field)> counts = {};
  for (int i = 0; i < count; ++i) {
    for (size_t place = 0; place < sizeof(Field); ++place) ++counts[place][digit(items[i], place)];
  }
  for (size_t place = 0; place < sizeof(Field); ++place) {
    auto& next = counts[place];
    if (next[digit(items[0], place)] == count) continue;
    int start = 0;
    for (int& slot : next) start += std::exchange(slot, start);
    for (int i = 0; i < count; ++i) spare[next[digit(items[i], place)]++] = items[i];
    std::swap(items, spare);
  }
}

inline bool uses_radix_sort(int count) {
  return count > 0 && variants::radix_sort.choose(count >= tuning::kRadixSortMinCount);
}

// The numbers in [0, count) by ascending `key_of(number)`, then ascending number.
template <typename KeyOfItem>
std::vector<int> sort_by(int count, const KeyOfItem& key_of) {
  using Item = SortKey<decltype(key_of(0))>;
  Scratch<Item> memory;
  Item* items = memory.reserve(int64_t{2} * count);
  Item* spare = items + count;
  for (int i = 0; i < count; ++i) items[i] = {key_of(i), static_cast<uint32_t>(i)};

  if (!uses_radix_sort(count)) {
    std::sort(items, items + count);
  } else if (!std::is_sorted(items, items + count)) {  // as scores are after a top-k
    radix_sort(&Item::score, count, items, spare);
  }

  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) order[i] = static_cast<int>(items[i].index);
  return order;
}

// For keys in any order.
template <typename Key>
void sort_in_place(SortKey<Key>* keys, int count) {
  using Item = SortKey<Key>;
  if (!uses_radix_sort(count)) return std::sort(keys, keys + count);
  Scratch<Item> memory;
  Item* items = keys;
  Item* spare = memory.reserve(count);
  radix_sort(&Item::index, count, items, spare);
  radix_sort(&Item::score, count, items, spare);
  if (items != keys) std::copy_n(items, count, keys);
}

constexpr int kPivotSamples = 128;

template <typename Item>
struct Partition {
  int count;   // at least one
  Item pivot;  // the largest of them
};

// Moves about `wanted` of the smallest items to the front, for `wanted < count`. A sample picks the
// pivot, since an exact selection takes several passes full of mispredicted branches.
template <typename Item>
Partition<Item> partition_approx(int64_t wanted, Item* items, int count) {
  std::array<Item, kPivotSamples> samples;
  for (int64_t i = 0; i < kPivotSamples; ++i) samples[i] = items[i * count / kPivotSamples];
  const auto chosen = samples.begin() + wanted * kPivotSamples / count;
  std::nth_element(samples.begin(), chosen, samples.end());
  const Item pivot = *chosen;
  int front = 0;
  for (int i = 0; i < count; ++i) {
    const Item item = std::exchange(items[i], items[front]);
    items[front] = item;
    front += pivot < item ? 0 : 1;
  }
  return {front, pivot};
}

// Likewise, and sorts those. Returns how many: at least one.
template <typename Item>
int partial_sort_approx(int64_t wanted, Item* items, int count) {
  if (count > 2 * max(wanted, kPivotSamples) && variants::partial_sort.choose(true)) {
    count = partition_approx(wanted, items, count).count;
  }
  sort_in_place(items, count);
  return count;
}

}  // namespace detection_ops::cpu
