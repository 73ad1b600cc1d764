// A stable counting sort, which groups ROIs by plane and boxes by class.
#pragma once

#include <numeric>
#include <vector>

#include "core/base.h"

namespace detection_ops::cpu {

class Buckets {
 public:
  // Within a bucket, items keep their order.
  struct Items {
    const int* first;
    int count;

    const int* begin() const { return first; }
    const int* end() const { return first + count; }
    Items slice(int from, int most) const { return {first + from, lesser(most, count - from)}; }
  };

  // Each item in [0, items) goes to `bucket_of(item)`, which is called twice.
  template <typename BucketOf>
  Buckets(int items, int buckets, const BucketOf& bucket_of)
      : Buckets(items, [](int i) { return i; }, buckets, bucket_of) {}

  template <typename BucketOf>
  Buckets(Items items, int buckets, const BucketOf& bucket_of)
      : Buckets(items.count, [&](int i) { return items.first[i]; }, buckets, bucket_of) {}

  Items operator[](int bucket) const {
    return {items_.data() + starts_[bucket], starts_[bucket + 1] - starts_[bucket]};
  }

  // One bucket after another.
  Items all() const { return {items_.data(), static_cast<int>(items_.size())}; }

 private:
  template <typename Item, typename BucketOf>
  Buckets(int count, const Item& item, int buckets, const BucketOf& bucket_of)
      : items_(count), starts_(buckets + 2) {
    for (int i = 0; i < count; ++i) ++starts_[bucket_of(item(i)) + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int i = 0; i < count; ++i) items_[starts_[bucket_of(item(i)) + 1]++] = item(i);
  }

  std::vector<int> items_;
  std::vector<int> starts_;
};

}  // namespace detection_ops::cpu
