// ROIPool's backward pass where bins are far fewer than pixels: a fill, and a scatter made
// deterministic by a stable sort and a segmented sum.
#include "cuda/common/radix_sort.cuh"
#include "cuda/roi/backward/roi_pool.cuh"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/roi_batch.cuh"

namespace detection_ops::cuda {
namespace {

// Numbers the pooled tensor's elements by channel, ROI, row and column. Sorted by pixel alone,
// those with one channel are then adjacent too.
struct Elements {
  struct Place {
    int roi;
    int channel;
    int row;
    int column;
  };

  FastDivmod by_bins;  // of all ROIs
  FastDivmod by_area;
  FastDivmod by_width;

  __device__ __forceinline__ Place operator[](int element) const {
    const auto [channel, bin] = by_bins.divmod(element);
    const auto [roi, within] = by_area.divmod(bin);
    const auto [row, column] = by_width.divmod(within);
    return {roi, channel, row, column};
  }
};

constexpr int kKeyChannels = 8;

// A key is a pixel, counted through all images, or else the end. A thread takes some channels of a
// bin.
__global__ void pixel_keys_kernel(const __grid_constant__ RoiBatch batch, View4d argmax,
                                  Elements elements, FastDivmod by_batch_bins, int threads,
                                  int map_area, KeyedItems<uint32_t> to) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  const auto [group, bin_in_batch] = by_batch_bins.divmod(thread);
  const int bin = batch.indices.begin * elements.by_area.value() + bin_in_batch;
  const Elements::Place place = elements[bin];
  const Roi roi = batch[place.roi];
  for (int c = group * kKeyChannels; c < min((group + 1) * kKeyChannels, argmax.channels); ++c) {
    const int element = c * elements.by_bins.value() + bin;
    const int32_t pixel = __ldg(argmax.at<int32_t>(place.roi, c, place.row, place.column));
    const bool counts = roi.status == RoiStatus::kValid && pixel >= 0 && pixel < map_area;
    to.keys[element] = counts ? roi.image * map_area + pixel : batch.decoder.images * map_area;
    to.items[element] = element;
  }
}

// The thread at a segment's head sums it. Its warp helps with a long one.
template <typename T>
__global__ void segment_sum_kernel(KeyedItems<uint32_t> sorted, int count, View4d grad,
                                   Elements elements, View4d maps) {
  using W = Wide<T>;
  struct Target {
    uint32_t pixel;
    int channel;
  };
  const auto target_at = [&](int place) {
    return Target{sorted.keys[place], elements[sorted.items[place]].channel};
  };
  const auto goes_to = [&](int place, Target target) {
    if (place < 0 || place >= count) return false;
    const Target own = target_at(place);
    return own.pixel == target.pixel && own.channel == target.channel;
  };
  const auto value_at = [&](int place) {
    const auto [k, channel, row, column] = elements[sorted.items[place]];
    return widen(*grad.at<T>(k, channel, row, column));
  };

  int place = blockIdx.x * blockDim.x + threadIdx.x;
  const Target target = target_at(min(place, count - 1));
  const auto area = static_cast<uint32_t>(maps.area());
  const bool head =
      place < count && target.pixel < maps.count * area && !goes_to(place - 1, target);
  W sum = 0;
  bool more = head;
  for (int i = 0; more && i < tuning::kSerialSegment; ++i) {
    sum += value_at(place++);
    more = goes_to(place, target);
  }
  for (unsigned heads = ballot(more); heads != 0; heads &= heads - 1) {
    const int lane = lowest_bit(heads);
    const Target shared = shuffle(target, lane);
    W part = 0;
    for (int at = shuffle(place, lane) + lane_id(); goes_to(at, shared); at += kWarpSize) {
      part += value_at(at);
    }
    const W rest = warp_reduce(part, [](W a, W b) { return a + b; });
    if (lane_id() == lane) sum += rest;
  }
  if (!head) return;
  const uint32_t pixel = target.pixel % area;
  *maps.at<T>(target.pixel / area, target.channel, pixel / maps.width, pixel % maps.width) =
      narrow<T>(sum);
}

}  // namespace

void sort_maxima(const RoiPoolBackward& problem, Context& context) {
  clear_gradients(problem, context);
  const View4d& maps = problem.features.maps[0];
  const View4d& grad = problem.pooled;
  const auto count = static_cast<int>(grad.elements());
  if (maps.elements() == 0) return;
  const auto area = static_cast<int>(grad.area());
  const Elements elements = {FastDivmod(grad.count * area), FastDivmod(area),
                             FastDivmod(grad.width)};
  const KeyedItems<uint32_t> unsorted = {context.allocate<uint32_t>(count),
                                         context.allocate<int>(count)};
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    const int bins = batch.indices.size() * area;
    const int threads = bins * ceil_div(grad.channels, kKeyChannels);
    launch(pixel_keys_kernel, context, elementwise_config(threads), batch, problem.argmax, elements,
           FastDivmod(bins), threads, static_cast<int>(maps.area()), unsorted);
  });
  const auto pixels = static_cast<int>(count_pixels(problem.features));
  const KeyedItems<uint32_t> sorted = sort_pairs(unsorted, count, ceil_log2(pixels + 1), context);
  visit_floating(problem.dtype, [&](auto value) {
    launch(segment_sum_kernel<decltype(value)>, context, elementwise_config(count), sorted, count,
           grad, elements, maps);
  });
}

}  // namespace detection_ops::cuda
