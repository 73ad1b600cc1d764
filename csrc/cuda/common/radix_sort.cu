// The only file that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/common/radix_sort.cuh"

namespace detection_ops::cuda {

KeyedItems sort_pairs(KeyedItems unsorted, int count, int bits, Context& context) {
  cub::DoubleBuffer<uint64_t> keys(unsorted.keys, context.allocate<uint64_t>(count));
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

}  // namespace detection_ops::cuda
