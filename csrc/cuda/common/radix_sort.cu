// The only file that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {

template <typename Key>
int64_t sort_scratch_bytes(int count, int bits) {
  cub::DoubleBuffer<Key> keys;
  cub::DoubleBuffer<int> items;
  size_t bytes = 0;
  check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, items, count, 0, bits));
  return static_cast<int64_t>(bytes);
}

template <typename Key>
KeyedItems<Key> sort_pairs(KeyedItems<Key> unsorted, int count, int bits,
                           const SortScratch<Key>& scratch, const Context& context) {
  cub::DoubleBuffer<Key> keys(unsorted.keys, scratch.spare.keys);
  cub::DoubleBuffer<int> items(unsorted.items, scratch.spare.items);
  auto bytes = static_cast<size_t>(scratch.bytes);
  check(cub::DeviceRadixSort::SortPairs(scratch.memory, bytes, keys, items, count, 0, bits,
                                        stream_of(context)));
  return {keys.Current(), items.Current()};
}

template <typename Key>
KeyedItems<Key> sort_pairs(KeyedItems<Key> unsorted, int count, int bits, Context& context) {
  const KeyedItems<Key> spare = {context.allocate<Key>(count), context.allocate<int>(count)};
  const int64_t bytes = sort_scratch_bytes<Key>(count, bits);
  return sort_pairs(unsorted, count, bits, {spare, context.allocate<char>(bytes), bytes}, context);
}

template int64_t sort_scratch_bytes<uint32_t>(int, int);
template KeyedItems<uint32_t> sort_pairs(KeyedItems<uint32_t>, int, int,
                                         const SortScratch<uint32_t>&, const Context&);
template KeyedItems<uint32_t> sort_pairs(KeyedItems<uint32_t>, int, int, Context&);
template KeyedItems<uint64_t> sort_pairs(KeyedItems<uint64_t>, int, int, Context&);

}  // namespace detection_ops::cuda
