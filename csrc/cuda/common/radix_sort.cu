// The only file that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {

template <typename Key>
KeyedItems<Key> sort_pairs(KeyedItems<Key> unsorted, int count, int bits, Context& context) {
  cub::DoubleBuffer<Key> keys(unsorted.keys, context.allocate<Key>(count));
  cub::DoubleBuffer<int> items(unsorted.items, context.allocate<int>(count));
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, items, count, 0, bits,
                                          stream_of(context)));
  };
  sort(nullptr);  // only sets `bytes`
  sort(context.allocate<char>(static_cast<int64_t>(bytes)));
  return {keys.Current(), items.Current()};
}

template KeyedItems<uint32_t> sort_pairs(KeyedItems<uint32_t>, int, int, Context&);
template KeyedItems<uint64_t> sort_pairs(KeyedItems<uint64_t>, int, int, Context&);

}  // namespace detection_ops::cuda
