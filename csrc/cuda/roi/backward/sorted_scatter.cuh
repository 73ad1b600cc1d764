// A backward pass for terms that are far fewer than the pixels: a fill, and a scatter made
// deterministic by a stable sort by pixel and a segmented sum. Its time follows the terms, however
// much the ROIs cover.
//
// `Terms` has, for the items that were sorted:
//
//   channel_of(item)       Those of one pixel and channel must be adjacent. It may use blockIdx.y.
//   value(item, channel)
#pragma once

#include "cuda/common/radix_sort.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

// Scratch memory for each item: two pairs, and the radix sort's own.
constexpr int kSortBytes = 17;

// Whether the items and the pixels can be counted.
inline bool can_sort(const RoiProblem& problem, int64_t items) {
  constexpr int64_t kMaxCount = INT32_MAX - UINT16_MAX;
  return problem.features.levels == 1 && max(items, count_pixels(problem.features)) <= kMaxCount;
}

// Within the documented bound on scratch memory.
inline int64_t scratch_bound(const RoiProblem& problem) {
  constexpr int kBytesPerRoi = 60;
  const int64_t elements = problem.features.maps[0].elements() + problem.pooled.elements();
  return elements * wide_size(problem.dtype) + int64_t{kBytesPerRoi} * problem.rois.count;
}

// A key is a pixel, counted through all images. This is for an item that goes nowhere.
OPS_INLINE uint32_t end_key(const View4d& maps) {
  return static_cast<uint32_t>(maps.count * maps.area());
}

// Numbers a pooled tensor's bins by ROI, row and column.
struct BinNumbers {
  struct Place {
    int roi;
    int row;
    int column;
  };

  FastDivmod by_area;
  FastDivmod by_width;

  explicit BinNumbers(const View4d& pooled)
      : by_area(static_cast<int>(pooled.area())), by_width(pooled.width) {}

  __device__ __forceinline__ Place operator[](int bin) const {
    const auto [roi, within] = by_area.divmod(bin);
    const auto [row, column] = by_width.divmod(within);
    return {roi, row, column};
  }
};

// The thread at a segment's head sums it. Its warp helps with a long one.
template <typename T, typename Terms>
__global__ void segment_sum_kernel(KeyedItems<uint32_t> sorted, int count, Terms terms,
                                   View4d maps) {
  using W = Wide<T>;
  struct Target {
    uint32_t pixel;
    int channel;
  };
  const auto target_at = [&](int place) {
    return Target{sorted.keys[place], terms.channel_of(sorted.items[place])};
  };
  const auto goes_to = [&](int place, Target target) {
    if (place < 0 || place >= count) return false;
    const Target own = target_at(place);
    return own.pixel == target.pixel && own.channel == target.channel;
  };

  int place = blockIdx.x * blockDim.x + threadIdx.x;
  const Target target = target_at(min(place, count - 1));
  const bool head = place < count && target.pixel != end_key(maps) && !goes_to(place - 1, target);
  W sum = 0;
  bool more = head;
  for (int i = 0; more && i < tuning::kSerialSegment; ++i) {
    sum += terms.value(sorted.items[place++], target.channel);
    more = goes_to(place, target);
  }
  for (unsigned heads = ballot(more); heads != 0; heads &= heads - 1) {
    const int lane = lowest_bit(heads);
    const Target shared = shuffle(target, lane);
    W part = 0;
    // A run that ends within the segment needs no tests, so its loads are in flight together.
    constexpr int kRun = kLoadsInFlight * kWarpSize;
    int first = shuffle(place, lane);
    for (; goes_to(first + kRun - 1, shared); first += kRun) {
#pragma unroll
      for (int i = 0; i < kRun; i += kWarpSize)
        part += terms.value(sorted.items[first + i + lane_id()], shared.channel);
    }
    for (int at = first + lane_id(); goes_to(at, shared); at += kWarpSize) {
      part += terms.value(sorted.items[at], shared.channel);
    }
    const W rest = warp_reduce(part, [](W a, W b) { return a + b; });
    if (lane_id() == lane) sum += rest;
  }
  if (!head) return;
  const auto area = static_cast<uint32_t>(maps.area());
  const uint32_t pixel = target.pixel % area;
  *maps.at<T>(target.pixel / area, target.channel, pixel / maps.width, pixel % maps.width) =
      narrow<T>(sum);
}

// `write_keys(pairs)` queues the keys and the items. The sum's grid has `passes` rows.
template <typename T, typename Terms, typename WriteKeys>
void sorted_scatter(const RoiProblem& problem, int count, const Terms& terms, int passes,
                    const WriteKeys& write_keys, Context& context) {
  const View4d& maps = problem.features.maps[0];
  if (maps.elements() == 0) return;
  clear_gradients(problem, context);
  const KeyedItems<uint32_t> unsorted = {context.allocate<uint32_t>(count),
                                         context.allocate<int>(count)};
  write_keys(unsorted);
  const int bits = ceil_log2(static_cast<int>(end_key(maps)) + 1);
  LaunchConfig config = elementwise_config(count);
  config.blocks_y = passes;
  launch(segment_sum_kernel<T, Terms>, context, config, sort_pairs(unsorted, count, bits, context),
         count, terms, maps);
}

}  // namespace detection_ops::cuda
