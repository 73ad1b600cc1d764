// What the forward kernels ask of an op. A block first works out an ROI's bins, once, into a table.
// A `Pooler` has, for all kernels:
//
//   needs(maps)                         the most that an ROI on these maps can need
//   prepare(table, line, roi, height, width)
//                                       enters one line of bins. Rows come first, then columns.
//
// for forward_packed.cuh:
//
//   kResidentBlocks                     caps the kernel's registers
//   pool<width>(table, map, first, end, blank, emit)
//                                       calls `emit(values)` for each bin of a row, from `first` up
//                                       to column `end`. A bin with no pixels is `blank`.
//
// and for forward_planar.cuh and forward_small.cuh:
//
//   Cell<width>                         a column of pixels, folded down one row of bins
//   columns(roi, width)                 the columns that the ROI reads
//   pixel_of(table, columns, slot)      where one of them is
//   down<width, loads>(table, row, read)
//                                       gives a cell, from `read(wanted, y)`
//   across<width>(table, columns, bin, cell_at, blank)
//                                       gives a bin, from `cell_at(slot)`
//
// All kernels fold down first and then across, so they give the same bits.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

// With more shared memory than this, a kernel would have to opt in on each device. The rest of the
// 48 KiB is for its static variables.
constexpr int kMostSharedBytes = 47 << 10;

struct PoolerNeeds {
  int64_t table_bytes;
  int columns;
};

// Each has a slot. They are adjacent, unless the pooler lists them in its table.
struct Columns {
  static constexpr int kListed = -1;

  int first;
  int count;
};

struct Bin {
  int roi;
  int channel;  // for forward_planar.cuh, the number of a vector of channels
  int row;
  int column;
};

// One of `threads` that fill the table of ROI `k` together. Meanwhile the last of them calls
// `describe(roi, maps, width, blank)`, to leave in shared memory what else the block needs.
template <typename W, typename Pooler, typename Describe>
__device__ __forceinline__ void help_prepare_roi(int thread, int threads, const RoiBatch& batch,
                                                 int k, const Pyramid& features,
                                                 const Pooler& pooler, char* table,
                                                 const Describe& describe) {
  const bool describes = thread == threads - 1;
  const int lines = pooler.grid.height + pooler.grid.width;
  if (!describes && thread >= lines) return;
  const Roi roi = batch[k];
  const Maps& maps = features.maps[roi.level];
  // On a map of no pixels, every bin is empty.
  const bool valid = roi.status == RoiStatus::kValid;
  const int width = valid ? maps.width : 0;
  if (describes) describe(roi, maps, width, valid ? 0 : filler_for<W>(roi.status));
  for (int line = thread; line < lines; line += threads) {
    pooler.prepare(table, line, roi, valid ? maps.height : 0, width);
  }
}

// The same with the whole block.
template <typename W, typename Pooler, typename Describe>
__device__ __forceinline__ void prepare_roi(const RoiBatch& batch, int k, const Pyramid& features,
                                            const Pooler& pooler, char* table,
                                            const Describe& describe) {
  help_prepare_roi<W>(threadIdx.x, blockDim.x, batch, k, features, pooler, table, describe);
  __syncthreads();
}

}  // namespace detection_ops::cuda
