// The backward pass of both ops. One kernel goes through the samples as the forward pass does. It
// gives the gradients of their locations and weights, and lists them for map_gradient.cuh.
#pragma once

#include "cuda/deform/map_gradient.cuh"

namespace detection_ops::cuda {

// Sums each corner's `dots` over a group of four lanes or more. A lane gets the corner `rank % 4`:
// the first two exchanges of the butterfly each halve what it holds.
template <typename W>
__device__ __forceinline__ W reduce_scatter(const W (&dots)[4], LaneGroup lanes) {
  const auto exchange = [](W low, W high, int bit) {
    const bool is_high = (threadIdx.x & bit) != 0;
    return (is_high ? high : low) + __shfl_xor_sync(kFullMask, is_high ? low : high, bit);
  };
  const W top = exchange(dots[0], dots[1], 1);
  const W bottom = exchange(dots[2], dots[3], 1);
  W sum = exchange(top, bottom, 2);
#pragma unroll
  for (int bit = 4; bit < kWarpSize; bit *= 2) {
    if (bit < lanes.size()) sum += __shfl_xor_sync(kFullMask, sum, bit);
  }
  return sum;
}

// `dots` holds anything for a corner outside the map.
template <typename W>
__device__ __forceinline__ SampleGradient<W> gradient_of(const Sample<W>& sample,
                                                         const Vec<int, 4>& corners, Vec<W, 4> dots,
                                                         bool valid) {
  if (!valid) return {quiet_nan<W>(), quiet_nan<W>(), quiet_nan<W>()};
  if (sample.is_outside()) return {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (corners.at[i] == kNoPixel) dots.at[i] = 0;
  }
  return sample.gradient(dots.at);
}

template <typename T, int kWidth, typename Op>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    sample_gradient_kernel(const __grid_constant__ Sampling sampling, const __grid_constant__ Op op,
                           const __grid_constant__ RowGrid grid, const T* grad_rows,
                           SampleList list) {
  using W = Wide<T>;
  __shared__ LevelTable levels;
  extern __shared__ Vec<int, 4> slots[];
  levels.load(sampling.levels, sampling.pixels);

  const LaneGroup lanes = grid.lanes();
  Vec<int, 4>* corners = slots + lanes.first_slot();
  Vec<W, 4>* dots =
      reinterpret_cast<Vec<W, 4>*>(slots + LaneGroup::slots(blockDim.x)) + lanes.first_slot();
  const int last_point = sampling.points - 1;

  // For `steps` samples from the point `first`, over the channels from `slab`.
  const auto add_dots = [&](Place place, int first, int steps, int slab) {
    const int own_channel = slab + lanes.rank() * kWidth;
    const int channel = min(own_channel, sampling.channels - kWidth);
    const auto map = sampling.map<T, kWidth>(place, channel);
    const T* row = grad_rows + sampling.query_offset<Op::kSumsPoints>(place, channel);
    Vec<W, kWidth> grad;
    if constexpr (Op::kSumsPoints) grad = widen_words(load_if<kWidth>(true, row));
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      if constexpr (!Op::kSumsPoints) {
        const int64_t point = first + step;
        grad = widen_words(load_if<kWidth>(true, row + point * sampling.row_stride()));
      }
      const auto pixels = map.load(corners[step]);
      W own[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Vec<W, kWidth> values = widen_words(pixels.at[i]);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) own[i] = fma(values.at[c], grad.at[c], own[i]);
        if (channel != own_channel) own[i] = 0;
      }
      const W sum = reduce_scatter(own, lanes);
      if (lanes.rank() < 4) {
        W& dot = dots[step].at[lanes.rank()];
        dot = slab == 0 ? sum : dot + sum;
      }
    }
  };

  grid.for_each_place(levels, [&](Place place, bool owned) {
    const auto query = op.query(place);
    RawSample<W> raw = op.template read<W>(query, min(lanes.rank(), last_point));
#pragma unroll 1
    for (int first = 0; first <= last_point; first += lanes.size()) {
      const int point = min(first + lanes.rank(), last_point);
      const bool writes = owned && point == first + lanes.rank();
      const Level level = levels.of_point(point);
      const Sample<W> sample = op.locate(raw, query, point, level);
      const Vec<int, 4> own_corners = level.corners_of(sample);
      if (first + lanes.size() <= last_point) {
        raw = op.template read<W>(query, min(point + lanes.size(), last_point));
      }
      if (writes && list.weights != nullptr) {
        const int map = (place.image - grid.first_image()) * sampling.heads + place.head;
        list.write(sampling, map, place.index, point, sample, own_corners);
      }
      if (!op.wants_gradients()) continue;

      corners[lanes.rank()] = own_corners;
      __syncwarp();
#pragma unroll 1
      for (int slab = 0; slab < sampling.channels; slab += lanes.size() * kWidth) {
        add_dots(place, first, min(lanes.size(), sampling.points - first), slab);
      }
      __syncwarp();
      if (writes) {
        op.write(gradient_of(sample, corners[lanes.rank()], dots[lanes.rank()],
                             sample.is_valid() && levels.is_valid()),
                 query, point, level);
      }
    }
  });
}

template <typename Op>
void sample_maps_backward(const Sampling& sampling, const Op& op, const tuning::RowBlocks& blocks,
                          const void* grad_rows, const MapGradient& gradient, Context& context) {
  const MapGradientSolver solver(sampling, grad_rows, gradient, context);
  visit_vectors(sampling, {grad_rows}, [&](auto value, auto width) {
    using T = decltype(value);
    constexpr int kWidth = decltype(width)::value;
    constexpr int kSlotBytes = sizeof(Vec<int, 4>) + sizeof(Vec<Wide<T>, 4>);
    for_each_run(sampling.images, solver.most_images(), [&](Span images) {
      const RowGrid grid(sampling, images, sampling.queries, kWidth, sizeof(T), 4, blocks);
      launch(sample_gradient_kernel<T, kWidth, Op>, context, grid.config(false, kSlotBytes),
             sampling, op, grid, static_cast<const T*>(grad_rows), solver.samples());
      solver.solve(images);
    });
  });
}

}  // namespace detection_ops::cuda
