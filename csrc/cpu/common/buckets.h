// A stable counting sort, which groups ROIs by plane and boxes by class.
#pragma once

#include <numeric>
#include <vector>

#include "core/base.h"

namespace detection_ops::cpu {

class Buckets {
 public:
  // Item i goes to `bucket_of(i)`, which is called twice.
  template <typename BucketOf>
  Buckets(int items, int buckets, const BucketOf& bucket_of) : items_(items), starts_(buckets + 2) {
    for (int item = 0; item < items; ++item) ++starts_[bucket_of(item) + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int item = 0; item < items; ++item) items_[starts_[bucket_of(item) + 1]++] = item;
  }

  // Some items of one bucket.
  struct Items {
    const int* first;
    int count;

    const int* begin() const { return first; }
    const int* end() const { return first + count; }
    Items slice(int from, int most) const { return {first + from, min(most, count - from)}; }
  };

  // In ascending order.
  Items operator[](int bucket) const {
    return {items_.data() + starts_[bucket], starts_[bucket + 1] - starts_[bucket]};
  }

 private:
  std::vector<int> items_;
  std::vector<int> starts_;
};

}  // namespace detection_ops::cpu
