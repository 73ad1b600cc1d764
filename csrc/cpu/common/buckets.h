// A stable counting sort, which groups ROIs by plane or band, and boxes by class.
#pragma once

#include <numeric>
#include <vector>

#include "core/base.h"

namespace detection_ops::cpu {

class Buckets {
 public:
  // Item i goes to `bucket_of(i)`, which is called twice.
  template <typename BucketOf>
  Buckets(int items, int buckets, const BucketOf& bucket_of)
      : Buckets(buckets, [&](const auto& put) {
          for (int item = 0; item < items; ++item) put(item, bucket_of(item));
        }) {}

  // `deal(put)` calls `put(item, bucket)` for each of an item's buckets. It is called twice.
  template <typename Deal>
  Buckets(int buckets, const Deal& deal) : starts_(int64_t{buckets} + 2) {
    deal([&](int /*item*/, int bucket) { ++starts_[bucket + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    items_.resize(starts_.back());
    deal([&](int item, int bucket) { items_[starts_[bucket + 1]++] = item; });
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
  std::vector<int> items_;
  std::vector<int64_t> starts_;
};

}  // namespace detection_ops::cpu
