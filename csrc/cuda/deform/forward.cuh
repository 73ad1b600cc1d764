// The forward pass of both ops. Each lane of a group locates one of a query's samples, and then
// the group reads them one by one, 16 bytes a lane from each corner.
#pragma once

#include "cuda/deform/sample_grid.cuh"

namespace detection_ops::cuda {

// A corner that is not read gives zeros. These make that exactly nothing, or NaN if not valid.
template <typename W>
__device__ __forceinline__ Vec<W, 4> corner_weights(const Round<W>& round) {
  Vec<W, 4> weights;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    weights.at[i] = round.corners.at[i] != kNoPixel ? round.sample.weight_of(i) : 0;
  }
  if (!round.valid) weights.at[0] = quiet_nan<W>();
  return weights;
}

template <typename T, int kWidth, typename Op>
__global__ void __launch_bounds__(tuning::kSampleThreads, kSampleBlocks)
    sample_kernel(const __grid_constant__ Sampling sampling, const __grid_constant__ Op op,
                  const __grid_constant__ SampleGrid grid, T* rows) {
  using W = Wide<T>;
  __shared__ LevelTable table;
  __shared__ Slots<W> slots;
  sampling.levels.load(table);
  const LaneGroup lanes = grid.lanes();
  const int first_slot = slots.first_of(lanes);
  const int own_slot = first_slot + lanes.rank();
  const Place place = grid.place();
  const bool writes = grid.has_place() && lanes.channel<kWidth>() < sampling.channels;
  const int channel = min(lanes.channel<kWidth>(), sampling.channels - kWidth);
  const auto map = sampling.map<T, kWidth>(place, channel);
  T* row = rows + sampling.row_offset(place, channel);

  Vec<W, kWidth> sum = {};
  for_each_round<W>(op, op.query(place), sampling.points, table, lanes, [&](const Round<W>& round) {
    __syncwarp();
    slots.corners[own_slot] = round.corners;
    slots.values[own_slot] = corner_weights(round);
    __syncwarp();
#pragma unroll 1
    for (int step = 0; step < round.count; ++step) {
      const int slot = first_slot + step;
      const Vec<int, 4> corners = slots.corners[slot];
      Vec<T, kWidth> pixels[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pixels[i] = map.load_if(corners.at[i] != kNoPixel, corners.at[i]);
      const Vec<W, 4> weights = slots.values[slot];
#pragma unroll
      for (int i = 0; i < 4; ++i) axpy(sum, weights.at[i], widen_words(pixels[i]));
      if constexpr (!Op::kSumsPoints) {
        if (writes) store_words(row, narrow_each<T>(sum));
        row += sampling.rows.width();
        sum = {};
      }
    }
  });
  if (Op::kSumsPoints && writes) store_words(row, narrow_each<T>(sum));
}

template <typename Op>
void sample_maps(const Sampling& sampling, const Op& op, void* rows, Context& context) {
  visit_vectors(sampling, {rows}, [&](auto value, auto width) {
    using T = decltype(value);
    constexpr int kWidth = decltype(width)::value;
    const int64_t places = int64_t{sampling.heads} * sampling.queries;
    for_each_run(sampling.images, images_per_run(sampling.images, places), [&](Span images) {
      const SampleGrid grid(sampling, images, kWidth, sizeof(T), 1);
      launch(sample_kernel<T, kWidth, Op>, context,
             grid.config(grid.lanes().slabs(sampling, kWidth)), sampling, op, grid,
             static_cast<T*>(rows));
    });
  });
}

}  // namespace detection_ops::cuda
