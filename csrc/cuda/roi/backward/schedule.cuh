// What a backward pass works out first: the ROIs, decoded, and what each block is to do.
//
// A tile has a block for each slab of channels. A crowded tile that started late would finish
// alone, so those with most work go first, and the worst have their ROIs shared among a team of
// blocks. Teams set the order of the sums. So only shapes and boxes decide them: never strides,
// the dtype or the GPU.
#pragma once

#include "cuda/common/division.cuh"
#include "cuda/roi/backward/roi_search.cuh"
#include "cuda/roi/solve.h"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

enum class Work : uint8_t { kNone, kZeros, kSums };

// What one block for each slab does.
struct alignas(8) Turn {
  uint16_t tile;
  uint16_t first_slot;  // of its team
  Share share;          // of the tile's ROIs, or of a run of tiles that get zeros
  Work work;
};

struct Job {
  Turn turn;
  Tile tile;
  int slab;
};

// Each member of a team leaves its sums in a slot.
struct Slots {
  int count;
  char* sums;     // [slot][pixel][channel]
  int* arrivals;  // [slab][slot]. A team counts in its first slot.
};

struct Schedule {
  TileGrid tiles;
  int slab_channels;
  Divisor by_slabs;
  Slots slots = {};
  Turn* turns = nullptr;  // without them, the tiles go in their own order and have no teams

  Schedule(const RoiProblem& problem, int channels_in_slab)
      : tiles(problem.features),
        slab_channels(channels_in_slab),
        by_slabs(ceil_div(problem.pooled.channels, slab_channels)) {}

  int64_t most_turns() const { return tiles.count() + slots.count; }
  int64_t blocks() const { return most_turns() * by_slabs.value(); }

  __device__ __forceinline__ Job job_of_block() const {
    const auto [number, slab] = by_slabs.divide(blockIdx.x);
    const Turn turn = turns ? turns[number] : Turn{0, 0, {0, 1}, Work::kSums};
    return {turn, tiles.at(turns ? turn.tile : number, slab * slab_channels), slab};
  }
};

inline bool worth_ordering(const RoiProblem& problem) {
  const Maps& pooled = problem.pooled;
  return pooled.count > tuning::kUnorderedRois ||
         pooled.count * pooled.area() > tuning::kUnorderedBins;
}

// Decodes the ROIs, and gives `schedule` its turns if that is worth it. `Grid` is AlignGrid or
// PoolGrid.
template <typename Grid>
DecodedRois decode_and_order(const RoiProblem& problem, const Grid& grid, Schedule& schedule,
                             Context& context);

}  // namespace detection_ops::cuda
