// What the backward passes of both ROI ops share.
//
// They gather instead of scattering. A block owns a tile of pixels for some channels, finds the
// ROIs that reach it, adds them up in a fixed order and writes each element once. So the gradient
// takes no atomics and need not be cleared first, and the bits repeat from run to run.
#pragma once

#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/schedule.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {

// A tile's sums in shared memory, with kWidth channels for each lane.
template <typename W, int kWidth>
struct TileSums {
  Vec<W, kWidth> memory[kTilePixels][kWarpSize];

  // Both a pixel's channels and a channel's pixels are spread over the banks.
  __device__ __forceinline__ Vec<W, kWidth>& at(int pixel, int lane) {
    return memory[pixel][lane ^ (pixel & (kWarpSize - 1))];
  }
};

// Writes `sum_at(pixel, lane)` with the whole block. Adjacent threads take what is adjacent in the
// gradient.
template <typename T, int kWarps, typename SumAt>
__device__ __forceinline__ void write_tile(const Tile& tile, const SumAt& sum_at) {
  constexpr int kWidth = sizeof(sum_at(0, 0)) / sizeof(Wide<T>);
  const Maps& maps = tile.maps;
  const int lanes = (maps.channels - tile.first_channel) / kWidth;
  T* corner = maps.at<T>(tile.image, tile.first_channel, tile.rows.begin, tile.columns.begin);
  if (maps.stride_c == 1) {
    if (lane_index() >= lanes) return;
    for (int y = warp_index(); y < tile.rows.size(); y += kWarps) {
      T* to = corner + y * maps.stride_y + lane_index() * kWidth;
#pragma unroll
      for (int x = 0; x < kTileSide; ++x, to += maps.stride_x) {
        const auto sum = sum_at(y * kTileSide + x, lane_index());
        if (x < tile.columns.size()) stream_out(to, narrow_each<T>(sum));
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
  for (int lane = first; lane < lesser(lanes, kWarpSize); lane += kLanesAtOnce) {
    const Vec<T, kWidth> values = narrow_each<T>(sum_at(pixel, lane));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) stream_out(to + i * maps.stride_c, values.at[i]);
    to += kLanesAtOnce * kWidth * maps.stride_c;
  }
}

// `run` says where the tile lies among adjacent ones that no ROI reaches.
template <typename T, int kWarps, int kWidth>
__device__ __forceinline__ void write_zeros(const Tile& tile, Share run) {
  const Maps& maps = tile.maps;
  if (maps.stride_c == 1 || run.size == 1) {
    return write_tile<T, kWarps>(
        tile, [](int /*pixel*/, int /*lane*/) { return Vec<Wide<T>, kWidth>{}; });
  }
  // A tile's row is a fraction of a cache line, so the run's blocks share out its channels instead.
  const int left = tile.columns.begin - run.member * kTileSide;
  const int width = lesser(run.size * kTileSide, maps.width - left);
  const int channels = lesser(maps.channels - tile.first_channel, kWarpSize * kWidth);
  for (int pixel = threadIdx.x; pixel < tile.rows.size() * width; pixel += kWarps * kWarpSize) {
    const int y = small_quotient(pixel, width);
    T* to =
        maps.at<T>(tile.image, tile.first_channel, tile.rows.begin + y, left + pixel - y * width);
    for (int c = run.member; c < channels; c += run.size) stream_out(to + c * maps.stride_c, T{});
  }
}

// Leaves this block's sums for its team. The last block to do so gets true, and the sums of all,
// added in the members' order.
template <int kWarps, typename W, int kWidth>
__device__ __forceinline__ bool join_team(const Schedule& schedule, TileSums<W, kWidth>& sums) {
  using Sum = Vec<W, kWidth>;
  using Bits = Word<sizeof(Sum)>;
  const Job job = schedule.job_of_block();  // again, as keeping it would take registers
  const Slots& slots = schedule.slots;
  const Share share = job.turn.share;
  const int64_t vectors = job.tile.maps.channels / kWidth;
  const int vector = job.tile.first_channel / kWidth + lane_index();
  const auto place_of = [&](int member, int pixel) {
    const int row = (job.turn.first_slot + member) * kTilePixels + pixel;
    return reinterpret_cast<Bits*>(slots.sums) + row * vectors + vector;
  };
  if (vector < vectors) {
    for (int pixel = warp_index(); pixel < kTilePixels; pixel += kWarps) {
      *place_of(share.member, pixel) = bit_cast<Bits>(sums.at(pixel, lane_index()));
    }
  }
  int* arrivals = &slots.arrivals[job.slab * slots.count + job.turn.first_slot];
  if (!arrives_last(arrivals, 1, share.size)) return false;
  if (vector < vectors) {
    Sum totals[kTilePixels / kWarps] = {};
#pragma unroll 1
    for (int member = 0; member < share.size; ++member) {
#pragma unroll
      for (int i = 0; i < kTilePixels / kWarps; ++i) {
        add(totals[i], bit_cast<Sum>(__ldcg(place_of(member, i * kWarps + warp_index()))));
      }
    }
#pragma unroll
    for (int i = 0; i < kTilePixels / kWarps; ++i) {
      sums.at(i * kWarps + warp_index(), lane_index()) = totals[i];
    }
  }
  __syncthreads();
  return true;
}

// A whole backward kernel. The block calls `fill_sums(tile, share)`, which ends with a barrier.
template <typename T, int kWarps, int kWidth, typename FillSums>
__device__ __forceinline__ void gather_tile(const Schedule& schedule,
                                            TileSums<Wide<T>, kWidth>& sums,
                                            const FillSums& fill_sums) {
  const Job job = schedule.job_of_block();
  const Share share = job.turn.share;
  if (job.turn.work == Work::kNone) return;
  if (job.turn.work == Work::kZeros) return write_zeros<T, kWarps, kWidth>(job.tile, share);
  fill_sums(job.tile, share);
  if (share.size > 1 && !join_team<kWarps>(schedule, sums)) return;
  write_tile<T, kWarps>(job.tile, [&](int pixel, int lane) { return sums.at(pixel, lane); });
}

// For a problem with no ROIs.
inline void clear_gradients(const RoiProblem& problem, const Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    for (int level = 0; level < problem.features.levels; ++level) {
      const Maps& maps = problem.features.maps[level];
      fill_with_zeros(static_cast<decltype(value)*>(maps.data), maps.elements(), context);
    }
  });
}

// Calls `start(schedule, rois)`, which launches a kernel with kWidth channels in a lane.
template <int kWidth, typename Problem, typename Start>
void with_schedule(const Problem& problem, Context& context, const Start& start) {
  const RoiSource& source = problem.rois;
  Schedule schedule(problem, kWarpSize * kWidth);
  if constexpr (kWidth == 1) {
    if (!worth_ordering(problem) && source.tables.size() == 1 &&
        schedule.blocks() <= tuning::kRawRoisUpToBlocks) {
      return start(schedule,
                   RawRois<decltype(problem.grid)>{source.tables[0], source.decoder, problem.grid});
    }
  }
  const DecodedRois rois = decode_and_order(problem, problem.grid, schedule, context);
  start(schedule, rois);
}

}  // namespace detection_ops::cuda
