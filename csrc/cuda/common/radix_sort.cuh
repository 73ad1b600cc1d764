// Sorting by integer keys.
#pragma once

#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {

// Key is uint32_t or uint64_t.
template <typename Key>
struct KeyedItems {
  Key* keys;
  int* items;
};

// Stable, by the low `bits` of the keys. It may overwrite `unsorted`.
template <typename Key>
KeyedItems<Key> sort_pairs(KeyedItems<Key> unsorted, int count, int bits, Context& context);

// For a caller that sorts several times, and allocates once.
template <typename Key>
struct SortScratch {
  KeyedItems<Key> spare;
  char* memory;
  int64_t bytes;  // at least sort_scratch_bytes
};

template <typename Key>
int64_t sort_scratch_bytes(int count, int bits);

template <typename Key>
KeyedItems<Key> sort_pairs(KeyedItems<Key> unsorted, int count, int bits,
                           const SortScratch<Key>& scratch, const Context& context);

template <typename Key, typename KeyOfItem>
__global__ void keys_kernel(KeyOfItem key_of, int count, KeyedItems<Key> to) {
  const int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item >= count) return;
  to.keys[item] = key_of(item);
  to.items[item] = item;
}

// The numbers in [0, count) by ascending `key_of(number)`, then ascending number.
template <typename Key, typename KeyOfItem>
KeyedItems<Key> sort_by(const KeyOfItem& key_of, int count, int bits, Context& context) {
  const KeyedItems<Key> unsorted = {context.allocate<Key>(count), context.allocate<int>(count)};
  launch(keys_kernel<Key, KeyOfItem>, context, elementwise_config(count), key_of, count, unsorted);
  return sort_pairs(unsorted, count, bits, context);
}

}  // namespace detection_ops::cuda
