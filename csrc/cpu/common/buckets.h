// A stable counting sort, which groups ROIs by plane or band, and boxes by class.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base.h"

namespace detection_ops::cpu {

class Buckets {
 public:
  // Item i goes to `bucket_of(i)`, which may be called several times.
  template <typename BucketOf>
  Buckets(int items, int buckets, const BucketOf& bucket_of)
      : items_(items), starts_(int64_t{buckets} + 2) {
    // Items often come in order, as ROIs do by image. Those need no counters.
    int item = 0;
    for (int bucket = 0; bucket < buckets; ++bucket) {
      for (; item < items && bucket_of(item) == bucket; ++item) items_[item] = item;
      starts_[bucket + 1] = item;
    }
    if (item == items) return;
    std::fill(starts_.begin(), starts_.end(), 0);
    sort([&](const auto& put) {
      for (int i = 0; i < items; ++i) put(i, bucket_of(i));
    });
  }

  // `deal(put)` calls `put(item, bucket)` for each of an item's buckets. It is called twice.
  template <typename Deal>
  Buckets(int buckets, const Deal& deal) : starts_(int64_t{buckets} + 2) {
    sort(deal);
  }

  // Some items of one bucket.
  struct Items {
    const int* first;
    int count;

    const int* begin() const { return first; }
    const int* end() const { return first + count; }
    Items slice(int from, int most) const { return {first + from, min(most, count - from)}; }
  };

  // In the order in which they were put.
  Items operator[](int bucket) const {
    const int64_t start = starts_[bucket];
    return {items_.data() + start, static_cast<int>(starts_[bucket + 1] - start)};
  }

 private:
  template <typename Deal>
  void sort(const Deal& deal) {
    deal([&](int /*item*/, int bucket) { ++starts_[bucket + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    items_.resize(starts_.back());
    deal([&](int item, int bucket) { items_[starts_[bucket + 1]++] = item; });
  }

  std::vector<int> items_;
  std::vector<int64_t> starts_;
};

}  // namespace detection_ops::cpu
