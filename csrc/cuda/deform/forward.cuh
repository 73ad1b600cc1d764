// The forward pass of both ops. Each lane of a group locates one of a query's samples, and then
// the group reads them one by one, 16 bytes a lane from each corner.
#pragma once

#include "cuda/deform/row_grid.cuh"

namespace detection_ops::cuda {

// A corner that is not read gives zeros. These make that exactly nothing, or NaN if not `valid`.
template <typename W>
__device__ __forceinline__ Vec<W, 4> corner_weights(const Sample<W>& sample,
                                                    const Vec<int, 4>& corners, bool valid) {
  Vec<W, 4> weights;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    weights.at[i] = corners.at[i] != kNoPixel ? sample.weight_of(i) : 0;
  }
  if (!valid) weights.at[0] = quiet_nan<W>();
  return weights;
}

template <typename T, int kWidth, typename Op>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    sample_kernel(const __grid_constant__ Sampling sampling, const __grid_constant__ Op op,
                  const __grid_constant__ RowGrid grid, T* rows) {
  using W = Wide<T>;
  __shared__ LevelTable levels;
  extern __shared__ Vec<int, 4> slots[];
  levels.load(sampling.levels, sampling.pixels);

  const LaneGroup lanes = grid.lanes();
  Vec<int, 4>* corners = slots + lanes.first_slot();
  Vec<W, 4>* weights =
      reinterpret_cast<Vec<W, 4>*>(slots + LaneGroup::slots(blockDim.x)) + lanes.first_slot();
  const int own_channel = (blockIdx.y * lanes.size() + lanes.rank()) * kWidth;
  const int channel = min(own_channel, sampling.channels - kWidth);
  const int last_point = sampling.points - 1;

  grid.for_each_place(levels, [&](Place place, bool owned) {
    const bool writes = owned && channel == own_channel;
    const auto map = sampling.map<T, kWidth>(place, channel);
    T* row = rows + sampling.query_offset<Op::kSumsPoints>(place, channel);
    Vec<W, kWidth> sum = {};
    const auto query = op.query(place);
    RawSample<W> raw = op.template read<W>(query, min(lanes.rank(), last_point));
#pragma unroll 1
    for (int first = 0; first <= last_point; first += lanes.size()) {
      const int point = min(first + lanes.rank(), last_point);
      const Level level = levels.of_point(point);
      const Sample<W> sample = op.locate(raw, query, point, level);
      const Vec<int, 4> own_corners = level.corners_of(sample);
      __syncwarp();
      corners[lanes.rank()] = own_corners;
      weights[lanes.rank()] =
          corner_weights(sample, own_corners, sample.is_valid() && levels.is_valid());
      __syncwarp();
      if (first + lanes.size() <= last_point) {
        raw = op.template read<W>(query, min(point + lanes.size(), last_point));
      }

      const int steps = min(lanes.size(), sampling.points - first);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        const auto values = map.load(corners[step]);
        const Vec<W, 4> factors = weights[step];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          axpy(sum, factors.at[i], widen_words(values.at[i]));
        }
        if constexpr (!Op::kSumsPoints) {
          if (writes) store_words(row, narrow_each<T>(sum));
          row += sampling.row_stride();
          sum = {};
        }
      }
    }
    if (Op::kSumsPoints && writes) store_words(row, narrow_each<T>(sum));
  });
}

template <typename Op>
void sample_maps(const Sampling& sampling, const Op& op, const tuning::RowBlocks& blocks,
                 void* rows, Context& context) {
  visit_vectors(sampling, {rows}, [&](auto value, auto width) {
    using T = decltype(value);
    constexpr int kWidth = decltype(width)::value;
    constexpr int kSlotBytes = sizeof(Vec<int, 4>) + sizeof(Vec<Wide<T>, 4>);
    const int64_t places = int64_t{sampling.heads} * sampling.queries;
    for_each_run(sampling.images, images_per_run(sampling.images, places), [&](Span images) {
      const RowGrid grid(sampling, images, sampling.queries, kWidth, sizeof(T), 1, blocks);
      launch(sample_kernel<T, kWidth, Op>, context, grid.config(true, kSlotBytes), sampling, op,
             grid, static_cast<T*>(rows));
    });
  });
}

}  // namespace detection_ops::cuda
