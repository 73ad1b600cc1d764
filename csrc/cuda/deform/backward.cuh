// The backward pass of both ops. One kernel goes through the samples as the forward pass does. It
// gives the gradients of their locations and weights, and lists them for map_gradient.cuh.
#pragma once

#include "cuda/deform/map_gradient.cuh"

namespace detection_ops::cuda {

// Writes the sums of `dots` over a group of kLanes. The first two exchanges of the butterfly each
// halve what a lane holds.
template <int kLanes, typename W>
__device__ __forceinline__ void reduce_dots(const Vec<W, 4>& dots, int rank, Vec<W, 4>& sums) {
  const auto exchange = [&](W low, W high, int bit) {
    const bool is_high = (rank & bit) != 0;
    return (is_high ? high : low) + __shfl_xor_sync(kFullMask, is_high ? low : high, bit);
  };
  const W top = exchange(dots.at[0], dots.at[1], 1);
  const W bottom = exchange(dots.at[2], dots.at[3], 1);
  W sum = exchange(top, bottom, 2);
#pragma unroll
  for (int bit = kQuad; bit < kLanes; bit *= 2) sum += __shfl_xor_sync(kFullMask, sum, bit);
  if (rank < kQuad) sums.at[rank] = sum;
}

// For `count` slots, multiplies each corner by the gradient of its sample's row, over the group's
// channels. A corner outside the map gets anything. A lane that is not `active` adds zeros.
template <int kLanes, bool kOneRow, typename T, int kWidth>
__device__ __forceinline__ void dot_corners(const StridedRows<T, kWidth>& map, const T* row,
                                            int row_stride, bool active, int count,
                                            Slots<Wide<T>>& slots, int first_slot) {
  using W = Wide<T>;
  const int rank = unhoisted_thread_id() % kLanes;
  const unsigned end_pixel = active ? INT32_MAX : 0;
  typename StridedRows<T, kWidth>::Bits pixels[4] = {};
  const StridedRows<T, kWidth> rows(row, row_stride);
  typename StridedRows<T, kWidth>::Bits next = {};
  rows.update_if(active, 0, next);
  Vec<W, kWidth> grad = rows.widened(next);
#pragma unroll 1
  for (int step = 0; step < count; ++step) {
    const int slot = first_slot + step;
    const Vec<int, 4> corners = slots.corners[slot];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      map.update_if(static_cast<unsigned>(corners.at[i]) < end_pixel, corners.at[i], pixels[i]);
    }
    if constexpr (!kOneRow) {
      grad = rows.widened(next);
      rows.update_if(active && step + 1 < count, step + 1, next);
    }
    Vec<W, 4> dots = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Vec<W, kWidth> values = map.widened(pixels[i]);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) dots.at[i] = fma(values.at[c], grad.at[c], dots.at[i]);
    }
    reduce_dots<kLanes>(dots, rank, slots.values[slot]);
  }
}

template <typename W>
__device__ __forceinline__ SampleGradient<W> gradient_of(const Sample<W>& sample, bool valid,
                                                         const Vec<int, 4>& corners,
                                                         Vec<W, 4> dots) {
  if (!valid) return {quiet_nan<W>(), quiet_nan<W>(), quiet_nan<W>()};
  if (sample.is_outside()) return {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (corners.at[i] == kNoPixel) dots.at[i] = 0;
  }
  return sample.gradient(dots.at);
}

template <typename T, int kWidth, typename Op>
__global__ void __launch_bounds__(tuning::kSampleThreads, kSampleBlocks)
    sample_gradient_kernel(const __grid_constant__ Sampling sampling, const __grid_constant__ Op op,
                           const __grid_constant__ SampleGrid grid, const T* grad_rows,
                           SampleList list) {
  using W = Wide<T>;
  __shared__ LevelTable table;
  __shared__ Slots<W> slots;
  sampling.levels.load(table);
  const LaneGroup lanes = grid.lanes();
  const int first_slot = slots.first_of(lanes);
  const int own_slot = first_slot + lanes.rank();
  const Place place = grid.place();
  const auto query = op.query(place);

  for_each_round<W>(op, query, sampling.points, table, lanes, [&](const Round<W>& round) {
    const bool writes = grid.has_place() && lanes.rank() < round.count;
    if (writes && list.weights != nullptr) {
      const int map = (place.image - grid.first_image()) * sampling.heads + place.head;
      list.write(sampling, map, place.index, round);
    }
    if (!op.wants_gradients()) return;

    slots.corners[own_slot] = round.corners;
    Vec<W, 4> dots = {};
#pragma unroll 1
    for (int slab = 0; slab < sampling.channels; slab += lanes.size() * kWidth) {
      const int channel = slab + lanes.rank() * kWidth;
      const T* row = grad_rows + sampling.row_offset(place, channel);
      if constexpr (!Op::kSumsPoints) row += int64_t{round.first_point} * sampling.rows.width();
      const auto map = sampling.map<T, kWidth>(place, channel);
      __syncwarp();
      lanes.visit_size([&](auto size) {
        dot_corners<decltype(size)::value, Op::kSumsPoints>(map, row, sampling.rows.width(),
                                                            channel < sampling.channels,
                                                            round.count, slots, first_slot);
      });
      __syncwarp();
      if (writes) add(dots, slots.values[own_slot]);
    }
    if (!writes) return;
    op.write(gradient_of(round.sample, round.valid, slots.corners[own_slot], dots), query,
             round.point, round.level);
  });
}

template <typename Op>
void sample_maps_backward(const Sampling& sampling, const Op& op, const void* grad_rows,
                          const MapGradient& gradient, Context& context) {
  const MapGradientSolver solver(sampling, grad_rows, gradient, context);
  visit_vectors(sampling, {grad_rows}, [&](auto value, auto width) {
    using T = decltype(value);
    constexpr int kWidth = decltype(width)::value;
    for_each_run(sampling.images, solver.most_images(), [&](Span images) {
      const SampleGrid grid(sampling, images, kWidth, sizeof(T), kQuad);
      launch(sample_gradient_kernel<T, kWidth, Op>, context, grid.config(1), sampling, op, grid,
             static_cast<const T*>(grad_rows), solver.samples());
      solver.solve(images);
    });
  });
}

}  // namespace detection_ops::cuda
