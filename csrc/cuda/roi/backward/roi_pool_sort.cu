// ROIPool's backward pass by sorting (see sorted_scatter.cuh). An item is an element of the pooled
// gradient. They are numbered by channel first, so a stable sort by pixel keeps channels together.
#include "cuda/roi/backward/roi_pool.cuh"
#include "cuda/roi/backward/sorted_scatter.cuh"
#include "cuda/roi/roi_batch.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kKeyChannels = 8;

template <typename T>
struct Terms {
  View4d grad;
  BinNumbers bins;
  FastDivmod by_bins;  // of all ROIs

  __device__ __forceinline__ int channel_of(int item) const {
    return by_bins.divmod(item).quotient;
  }

  __device__ __forceinline__ Wide<T> value(int item, int channel) const {
    const auto [k, row, column] = bins[item - channel * by_bins.value()];
    return widen(load_if<1>(true, grad.at<T>(k, channel, row, column)).at[0]);
  }
};

// A thread takes some channels of a bin.
__global__ void argmax_keys_kernel(const __grid_constant__ RoiBatch batch, View4d argmax,
                                   View4d maps, BinNumbers bins, FastDivmod by_batch_bins,
                                   KeyedItems<uint32_t> to) {
  const auto [group, bin_in_batch] = by_batch_bins.divmod(blockIdx.x * blockDim.x + threadIdx.x);
  if (group >= ceil_div(argmax.channels, kKeyChannels)) return;
  const int bin = batch.indices.begin * bins.by_area.value() + bin_in_batch;
  const auto [k, row, column] = bins[bin];
  const Roi roi = batch[k];
  const auto area = static_cast<int>(maps.area());
  for (int c = group * kKeyChannels; c < min((group + 1) * kKeyChannels, argmax.channels); ++c) {
    const int item = c * argmax.count * bins.by_area.value() + bin;
    const int32_t pixel = __ldg(argmax.at<int32_t>(k, c, row, column));
    const bool counts = roi.status == RoiStatus::kValid && pixel >= 0 && pixel < area;
    to.keys[item] = counts ? roi.image * area + pixel : end_key(maps);
    to.items[item] = item;
  }
}

}  // namespace

void sort_maxima(const RoiPoolBackward& problem, Context& context) {
  const View4d& grad = problem.pooled;
  const BinNumbers bins(grad);
  const auto write_keys = [&](KeyedItems<uint32_t> pairs) {
    for_each_batch(problem.rois, [&](const RoiBatch& batch) {
      const int batch_bins = batch.indices.size() * bins.by_area.value();
      launch(argmax_keys_kernel, context,
             elementwise_config(batch_bins * ceil_div(grad.channels, kKeyChannels)), batch,
             problem.argmax, problem.features.maps[0], bins, FastDivmod(batch_bins), pairs);
    });
  };
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const Terms<T> terms = {grad, bins, FastDivmod(grad.count * bins.by_area.value())};
    sorted_scatter<T>(problem, static_cast<int>(grad.elements()), terms, 1, write_keys, context);
  });
}

}  // namespace detection_ops::cuda
