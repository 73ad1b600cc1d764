// A backward pass's load balancing: the decoded ROIs, and a work list for the blocks.
//
// A tile has a block for each slab of channels. A crowded tile that started late would be a
// straggler, so the costliest go first (LPT scheduling), and the worst have their ROIs split among
// several blocks, as in split-K. Splits set the order of the sums. So only shapes and boxes decide
// them: never strides, the dtype or the GPU.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/roi/backward/roi_search.cuh"
#include "cuda/roi/solve.h"
#include "cuda/roi/tuning.h"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

enum class WorkKind : uint8_t { kNone, kZeros, kSums };

// What one block for each slab does.
struct alignas(8) WorkItem {
  uint16_t tile;
  uint16_t first_partial;  // of its tile
  Split split;             // of the tile's ROIs, or of a run of tiles that get zeros
  WorkKind kind;
};

struct BlockWork {
  WorkItem item;
  Tile tile;
  int slab;
};

// The workspace in which each split leaves its partial sums.
struct Partials {
  int count;
  char* sums;     // [partial][pixel][channel]
  int* arrivals;  // [slab][partial]. A tile counts in its first partial.
};

struct Schedule {
  TileGrid tiles;
  int slab_channels;
  FastDivmod by_slabs;
  Partials partials = {};
  WorkItem* work_list = nullptr;  // without it, the tiles go in their own order and are not split

  Schedule(const RoiProblem& problem, int channels_in_slab)
      : tiles(problem.features),
        slab_channels(channels_in_slab),
        by_slabs(ceil_div(problem.pooled.channels, slab_channels)) {}

  int64_t max_work_items() const { return tiles.count() + partials.count; }
  int64_t blocks() const { return max_work_items() * by_slabs.value(); }

  __device__ __forceinline__ BlockWork block_work() const {
    const auto [number, slab] = by_slabs.divmod(blockIdx.x);
    const WorkItem item = work_list ? work_list[number] : WorkItem{0, 0, {0, 1}, WorkKind::kSums};
    return {item, tiles.at(work_list ? item.tile : number, slab * slab_channels), slab};
  }
};

inline bool worth_scheduling(const RoiProblem& problem) {
  const View4d& pooled = problem.pooled;
  return variants::work_list.wanted(pooled.count > tuning::kUnscheduledMaxRois ||
                                    pooled.count * pooled.area() > tuning::kUnscheduledMaxBins);
}

// Decodes the ROIs, and gives `schedule` a work list if that is worth it. `Grid` is AlignGrid or
// PoolGrid.
template <typename Grid>
DecodedRois decode_and_schedule(const RoiProblem& problem, const Grid& grid, Schedule& schedule,
                                Context& context);

}  // namespace detection_ops::cuda
