// ROIAlign's backward pass by sorting (see sorted_scatter.cuh), for a fixed sampling ratio. An item
// is a place for one tap of a bin, which all channels share.
#include "cuda/roi/backward/roi_align.cuh"
#include "cuda/roi/backward/sorted_scatter.cuh"
#include "cuda/roi/roi_batch.cuh"

namespace detection_ops::cuda {
namespace {

template <typename T>
struct Terms {
  View4d grad;
  BinNumbers bins;
  FastDivmod by_places;  // of a bin
  Wide<T>* weights;

  __device__ __forceinline__ int channel_of(int /*item*/) const { return blockIdx.y; }

  __device__ __forceinline__ Wide<T> value(int item, int channel) const {
    const auto [k, row, column] = bins[by_places.divmod(item).quotient];
    return weights[item] * widen(load_if<1>(true, grad.at<T>(k, channel, row, column)).at[0]);
  }
};

// A thread takes a bin.
template <typename W>
__global__ void tap_keys_kernel(const __grid_constant__ RoiBatch batch, AlignGrid grid, View4d maps,
                                BinNumbers bins, int places, W* weights, KeyedItems<uint32_t> to) {
  const int bin =
      batch.indices.begin * bins.by_area.value() + blockIdx.x * blockDim.x + threadIdx.x;
  const BinNumbers::Place place = bins[bin];
  if (place.roi >= batch.indices.end) return;
  const Roi roi = batch[place.roi];
  int item = bin * places;
  if (roi.status == RoiStatus::kValid) {
    const AlignAxis columns = grid.columns(roi, maps.width);
    grid.rows(roi, maps.height).for_each_tap<W>(place.row, [&](int y, W down) {
      columns.for_each_tap<W>(place.column, [&](int x, W across) {
        to.keys[item] = (roi.image * maps.height + y) * maps.width + x;
        weights[item++] = down * across;
      });
    });
  }
  for (; item < (bin + 1) * places; ++item) to.keys[item] = end_key(maps);
  for (item = bin * places; item < (bin + 1) * places; ++item) to.items[item] = item;
}

}  // namespace

void sort_taps(const RoiAlignBackward& problem, Context& context) {
  const View4d& grad = problem.pooled;
  const BinNumbers bins(grad);
  const auto places = static_cast<int>(max_taps_per_bin(problem.grid));
  const int count = grad.count * bins.by_area.value() * places;
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const Terms<T> terms = {grad, bins, FastDivmod(places), context.allocate<Wide<T>>(count)};
    const auto write_keys = [&](KeyedItems<uint32_t> pairs) {
      for_each_batch(problem.rois, [&](const RoiBatch& batch) {
        launch(tap_keys_kernel<Wide<T>>, context,
               elementwise_config(batch.indices.size() * grad.area()), batch, problem.grid,
               problem.features.maps[0], bins, places, terms.weights, pairs);
      });
    };
    sorted_scatter<T>(problem, count, terms, grad.channels, write_keys, context);
  });
}

}  // namespace detection_ops::cuda
