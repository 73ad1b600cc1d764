// How nhwc.cuh divides one ROI's output among a block's threads.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

// A thread's item is a run of bins within one row, for one vector of channels. A tile is the items
// that a block takes at a time: `groups` by `runs` by `2^lane_bits`, the last varying fastest.
struct Tiling {
  int lane_bits;
  int groups;
  int runs;
  int run_length;
  int threads;
  int channels;  // in a tile
  int runs_in_roi;
  int count;  // tiles in one ROI
  int pitch;  // vectors of shared memory for each lane, or 0 if results go straight out
  int shared_bytes;
  FastDivmod by_run_tiles;  // the tiles that cover the runs of one ROI
  FastDivmod by_runs;
  FastDivmod by_runs_in_row;
  FastDivmod by_area;
};

// A vector is `width` channels of T. NCHW output goes through shared memory, which must hold all
// the bins of at least one vector.
template <typename T>
Tiling plan_tiles(const View4d& pooled, int width) {
  const auto area = static_cast<int>(pooled.area());
  const int vectors = pooled.channels / width;
  const int vector_bytes = width * int{sizeof(T)};
  const bool transposes = pooled.stride_c != 1;
  Tiling tiling = {};
  // An odd pitch avoids bank conflicts.
  tiling.pitch = transposes ? area | 1 : 0;
  const auto shared_bytes = [&](int lane_bits) {
    return (tiling.pitch * vector_bytes) << lane_bits;
  };
  while ((1 << tiling.lane_bits) < min(vectors, kWarpSize) &&
         shared_bytes(tiling.lane_bits + 1) <= tuning::kNhwcTileBytes) {
    ++tiling.lane_bits;
  }
  tiling.shared_bytes = ceil_div(shared_bytes(tiling.lane_bits), 16) * 16;

  const auto longest_run = static_cast<int>(
      clamp(pooled.elements() / width / tuning::kNhwcMinItems, 2, tuning::kNhwcMaxRun));
  const int runs_in_row = ceil_div(pooled.width, longest_run);
  tiling.run_length = ceil_div(pooled.width, runs_in_row);
  tiling.runs_in_roi = pooled.height * runs_in_row;
  const int room = tuning::kNhwcThreads >> tiling.lane_bits;
  const int run_tiles = transposes ? 1 : ceil_div(tiling.runs_in_roi, room);
  tiling.runs = ceil_div(tiling.runs_in_roi, run_tiles);
  const int max_groups = transposes ? 1 : ceil_div(vectors, 1 << tiling.lane_bits);
  tiling.groups = clamp(room / tiling.runs, 1, max_groups);
  tiling.channels = (tiling.groups << tiling.lane_bits) * width;
  tiling.count = run_tiles * ceil_div(pooled.channels, tiling.channels);

  const int warps = ceil_div((tiling.groups * tiling.runs) << tiling.lane_bits, kWarpSize);
  tiling.threads = ceil_div(warps, ceil_div(warps * kWarpSize, tuning::kNhwcThreads)) * kWarpSize;
  tiling.by_run_tiles = FastDivmod(run_tiles);
  tiling.by_runs = FastDivmod(tiling.runs);
  tiling.by_runs_in_row = FastDivmod(runs_in_row);
  tiling.by_area = FastDivmod(area);
  return tiling;
}

}  // namespace detection_ops::cuda
