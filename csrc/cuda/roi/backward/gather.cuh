// What the backward passes of both ROI ops share.
//
// They gather instead of scattering. A block owns a tile of pixels for a slab of channels, finds
// the ROIs that overlap it, adds them up in a fixed order and writes each element once. So the
// gradient takes no atomics and no memset, and is deterministic.
#pragma once

#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/transpose.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

// A tile's sums in shared memory, with kWidth channels for each lane.
template <typename W, int kWidth>
struct TileSums {
  Vec<W, kWidth> memory[kTilePixels][kWarpSize];

  // An XOR swizzle: neither a pixel's channels nor a channel's pixels have bank conflicts.
  __device__ __forceinline__ Vec<W, kWidth>& at(int pixel, int lane) {
    return memory[pixel][lane ^ (pixel & (kWarpSize - 1))];
  }
};

// Block-collective. Writes `sum_at(pixel, lane)` with coalesced stores, in either layout.
template <typename T, int kWarps, typename SumAt>
__device__ __forceinline__ void write_tile(const Tile& tile, const SumAt& sum_at) {
  constexpr int kWidth = sizeof(sum_at(0, 0)) / sizeof(Wide<T>);
  const View4d& maps = tile.maps;
  const int lanes = (maps.channels - tile.first_channel) / kWidth;
  T* corner = maps.at<T>(tile.image, tile.first_channel, tile.rows.begin, tile.columns.begin);
  if (maps.stride_c == 1) {
    if (lane_id() >= lanes) return;
    for (int y = warp_id(); y < tile.rows.size(); y += kWarps) {
      T* to = corner + y * maps.stride_y + lane_id() * kWidth;
#pragma unroll
      for (int x = 0; x < kTileSide; ++x, to += maps.stride_x) {
        const auto sum = sum_at(y * kTileSide + x, lane_id());
        if (x < tile.columns.size()) store_streaming(to, narrow_each<T>(sum));
      }
    }
    return;
  }

  constexpr int kLanesAtOnce = kWarps * kWarpSize / kTilePixels;
  const int pixel = threadIdx.x % kTilePixels;
  if (pixel / kTileSide >= tile.rows.size() || pixel % kTileSide >= tile.columns.size()) return;
  const int first = threadIdx.x / kTilePixels;
  T* to = corner + maps.offset(0, first * kWidth, pixel / kTileSide, 0) + pixel % kTileSide;
#pragma unroll 4
  for (int lane = first; lane < min(lanes, kWarpSize); lane += kLanesAtOnce) {
    const Vec<T, kWidth> values = narrow_each<T>(sum_at(pixel, lane));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) store_streaming(to + i * maps.stride_c, values.at[i]);
    to += kLanesAtOnce * kWidth * maps.stride_c;
  }
}

// `run` says where the tile lies among adjacent ones that no ROI overlaps.
template <typename T, int kWarps, int kWidth>
__device__ __forceinline__ void write_zeros(const Tile& tile, Split run) {
  const View4d& maps = tile.maps;
  if (maps.stride_c == 1 || run.count == 1) {
    return write_tile<T, kWarps>(
        tile, [](int /*pixel*/, int /*lane*/) { return Vec<Wide<T>, kWidth>{}; });
  }
  // A tile's row is a fraction of a cache line, so the run's blocks share out its channels instead.
  const int left = tile.columns.begin - run.index * kTileSide;
  const int width = min(run.count * kTileSide, maps.width - left);
  const int channels = min(maps.channels - tile.first_channel, kWarpSize * kWidth);
  for (int pixel = threadIdx.x; pixel < tile.rows.size() * width; pixel += kWarps * kWarpSize) {
    const int y = fast_divide(pixel, width);
    T* to =
        maps.at<T>(tile.image, tile.first_channel, tile.rows.begin + y, left + pixel - y * width);
    for (int c = run.index; c < channels; c += run.count)
      store_streaming(to + c * maps.stride_c, T{});
  }
}

// The split-K reduction. Each split writes its partial sums. The last block to do so gets true, and
// the total, added in the splits' order.
template <int kWarps, typename W, int kWidth>
__device__ __forceinline__ bool reduce_splits(const Schedule& schedule, TileSums<W, kWidth>& sums) {
  using Sum = Vec<W, kWidth>;
  using Bits = Word<sizeof(Sum)>;
  const BlockWork work = schedule.block_work();  // recomputed, to save registers
  const Partials& partials = schedule.partials;
  const Split split = work.item.split;
  const int64_t vectors = work.tile.maps.channels / kWidth;
  const int vector = work.tile.first_channel / kWidth + lane_id();
  const auto offset_of = [&](int index, int pixel) {
    const int row = (work.item.first_partial + index) * kTilePixels + pixel;
    return reinterpret_cast<Bits*>(partials.sums) + row * vectors + vector;
  };
  if (vector < vectors) {
    for (int pixel = warp_id(); pixel < kTilePixels; pixel += kWarps) {
      *offset_of(split.index, pixel) = bit_cast<Bits>(sums.at(pixel, lane_id()));
    }
  }
  int* arrivals = &partials.arrivals[work.slab * partials.count + work.item.first_partial];
  if (!is_last_block(arrivals, 1, split.count)) return false;
  if (vector < vectors) {
    Sum totals[kTilePixels / kWarps] = {};
#pragma unroll 1
    for (int index = 0; index < split.count; ++index) {
#pragma unroll
      for (int i = 0; i < kTilePixels / kWarps; ++i) {
        add(totals[i], bit_cast<Sum>(__ldcg(offset_of(index, i * kWarps + warp_id()))));
      }
    }
#pragma unroll
    for (int i = 0; i < kTilePixels / kWarps; ++i) {
      sums.at(i * kWarps + warp_id(), lane_id()) = totals[i];
    }
  }
  __syncthreads();
  return true;
}

// A whole backward kernel. The block calls `fill_sums(tile, split)`, which ends with a barrier.
template <typename T, int kWarps, int kWidth, typename FillSums>
__device__ __forceinline__ void gather_tile(const Schedule& schedule,
                                            TileSums<Wide<T>, kWidth>& sums,
                                            const FillSums& fill_sums) {
  const BlockWork work = schedule.block_work();
  const Split split = work.item.split;
  if (work.item.kind == WorkKind::kNone) return;
  if (work.item.kind == WorkKind::kZeros) return write_zeros<T, kWarps, kWidth>(work.tile, split);
  fill_sums(work.tile, split);
  if (split.count > 1 && !reduce_splits<kWarps>(schedule, sums)) return;
  write_tile<T, kWarps>(work.tile, [&](int pixel, int lane) { return sums.at(pixel, lane); });
}

// For a problem with no ROIs.
inline void clear_gradients(const RoiProblem& problem, const Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    for (int level = 0; level < problem.features.levels; ++level) {
      const View4d& maps = problem.features.maps[level];
      memset_zero(static_cast<decltype(value)*>(maps.data), maps.elements(), context);
    }
  });
}

// Calls `start(schedule, rois)`, which launches a kernel with kWidth channels in a lane.
template <int kWidth, typename Problem, typename Start>
void with_schedule(const Problem& problem, Context& context, const Start& start) {
  const RoiSource& source = problem.rois;
  Schedule schedule(problem, kWarpSize * kWidth);
  if constexpr (kWidth == 1) {
    if (!worth_scheduling(problem) && source.tables.size() == 1 &&
        variants::inline_decode.choose(schedule.blocks() <= tuning::kInlineDecodeMaxBlocks)) {
      return start(schedule, InlineRois<decltype(problem.grid)>{source.tables[0], source.decoder,
                                                                problem.grid});
    }
  }
  const DecodedRois rois = decode_and_schedule(problem, problem.grid, schedule, context);
  start(schedule, rois);
}

}  // namespace detection_ops::cuda
