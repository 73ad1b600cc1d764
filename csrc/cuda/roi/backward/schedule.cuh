// What the backward passes of the ROI ops share: which block does what.
//
// They gather instead of scattering. A block owns a tile of pixels for a slab of channels, finds
// the ROIs that overlap it, adds them up in a fixed order and writes the sums. So the gradient
// takes no atomics, and is deterministic.
//
// A crowded tile that started late would be a straggler, so the costliest go first (LPT
// scheduling), and the worst have their ROIs split among several blocks, as in split-K. Splits set
// the order of the sums. So only shapes and boxes decide them: never strides or the GPU.
#pragma once

#include "cuda/common/block.cuh"
#include "cuda/roi/backward/roi_search.cuh"
#include "cuda/roi/solve.h"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

// What one block for each slab does. The list is padded with items of no splits.
struct alignas(8) WorkItem {
  uint16_t tile;
  uint16_t first_partial;  // of its tile
  Split split;
  bool has_rois;
};

// In shared memory, where it costs no registers.
struct Task {
  Tile tile;
  int slab;
  Split split;
  int first_partial;
  Candidates candidates;
};

// The workspace in which each split leaves its partial sums.
struct Partials {
  int count;
  char* sums;     // a tile's pixels times the channels, for each
  int* arrivals;  // [slab][partial]. A tile counts in its first partial.
};

struct Schedule {
  TileGrid tiles;
  FastDivmod by_slabs;
  DecodedRois rois;
  Partials partials;
  WorkItem* work_list;  // without it, the tiles go in their own order and are not split
  bool cleared;         // the gradient already holds zeros, which need not be written
  unsigned* covered;    // if cleared and without a work list: a bit for each tile that has ROIs

  OPS_INLINE int arrivals() const { return partials.count * by_slabs.value(); }
  OPS_INLINE int64_t work_items() const { return tiles.count() + partials.count; }
  OPS_INLINE int64_t tasks() const { return work_items() * by_slabs.value(); }

  // Tiles that are not covered are skipped by the lane, instead of by the block.
  int64_t blocks() const {
    const bool loops = covered && tasks() <= INT32_MAX;  // `launch` refuses more
    return loops ? min(tasks(), max(ceil_div(tasks(), kWarpSize), tuning::kSparseBlocks)) : tasks();
  }

  // Calls `run(task)` for each of this block's.
  template <typename Run>
  __device__ __forceinline__ void for_each_task(const Run& run) const {
    __shared__ alignas(Task) char storage[sizeof(Task)];  // which can have no constructor
    Task& task = *reinterpret_cast<Task*>(storage);
    const auto task_at = [](unsigned turn) { return blockIdx.x + turn * gridDim.x; };
    unsigned turns = 1;
    if (covered) {
      const unsigned index = task_at(lane_id());
      const int tile = by_slabs.divmod(index).quotient;
      turns = ballot(index < tasks() && (covered[tile / 32] >> tile % 32 & 1) != 0);
    }
#pragma unroll 1
    for (; turns != 0; turns &= turns - 1) {
      if (warp_id() == 0) load(task_at(lowest_bit(turns)), task);
      __syncthreads();
      if (task.split.count == 0) return;
      run(task);
      if (covered) __syncthreads();
    }
  }

  // Where one of the splits of a task's tile leaves its sums.
  template <typename W>
  __device__ __forceinline__ W* partial_of(const Task& task, int split) const {
    const int64_t sums = int64_t{tiles.shape().pixels()} * task.tile.maps.channels;
    return reinterpret_cast<W*>(partials.sums) + (task.first_partial + split) * sums;
  }

  // Block-collective, once a split has left its sums. The last gets true, and adds them in order.
  __device__ __forceinline__ bool is_last_split(const Task& task) const {
    return is_last_block(&partials.arrivals[task.slab * partials.count + task.first_partial], 1,
                         task.split.count);
  }

 private:
  // Warp-collective. A task with nothing to do gets no splits.
  __device__ __forceinline__ void load(int index, Task& task) const {
    const auto [number, slab] = by_slabs.divmod(index);
    const WorkItem item = work_list ? work_list[number] : WorkItem{0, 0, {0, 1}, true};
    const Tile tile = tiles.at(work_list ? item.tile : number);
    if (item.has_rois) task.candidates.find(rois, tile, item.split);
    if (lane_id() != 0) return;
    if (!item.has_rois) task.candidates.count = 0;
    task.tile = tile;
    task.slab = slab;
    task.split = cleared && !item.has_rois ? Split{} : item.split;
    task.first_partial = item.first_partial;
  }
};

// Queues all that comes before the gather kernel. `Grid` is AlignGrid, RotatedGrid or PoolGrid. If
// the caller may transpose the pooled gradient, it is left the scratch memory for that.
template <typename Grid>
Schedule make_schedule(const RoiProblem& problem, const Grid& grid, const TileShape& shape,
                       bool may_transpose, Context& context);

// Whether few of the maps' pixels are likely to get any gradient.
inline bool is_sparse(const RoiProblem& problem) {
  return count_pixels(problem.features) / tuning::kSparsePixelsPerBin >
         problem.pooled.count * problem.pooled.area();
}

void clear_gradients(const RoiProblem& problem, const Context& context);

}  // namespace detection_ops::cuda
