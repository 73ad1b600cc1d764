// Sorting by integer keys.
#pragma once

#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {

// Keys are stored in 64 bits whatever their width, so that one instance of CUB's sort serves all.
struct KeyedItems {
  uint64_t* keys;
  int* items;
};

// Stable, by the low `bits` of the keys. It may overwrite `unsorted`.
KeyedItems sort_pairs(KeyedItems unsorted, int count, int bits, Context& context);

template <typename KeyOfItem>
__global__ void keys_kernel(KeyOfItem key_of, int count, KeyedItems to) {
  const int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item >= count) return;
  to.keys[item] = key_of(item);
  to.items[item] = item;
}

// The numbers in [0, count) by ascending `key_of(number)`, then ascending number.
template <typename KeyOfItem>
KeyedItems sort_by(const KeyOfItem& key_of, int count, int bits, Context& context) {
  const KeyedItems unsorted = {context.allocate<uint64_t>(count), context.allocate<int>(count)};
  launch(keys_kernel<KeyOfItem>, context, elementwise_config(count), key_of, count, unsorted);
  return sort_pairs(unsorted, count, bits, context);
}

}  // namespace detection_ops::cuda
