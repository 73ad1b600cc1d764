// The policy that the forward kernels take from an op. A block first works out an ROI's bins, once,
// into a table in shared memory. A `Pooler` has, for all kernels:
//
//   limits(maps)                        the most that an ROI on these maps can need
//   prepare(table, line, roi, height, width)
//                                       enters one line of bins. Rows come first, then columns.
//
// for nhwc.cuh:
//
//   kMinBlocksPerSm                     the occupancy that caps the kernel's registers
//   pool<width>(table, map, first, end, fill, emit)
//                                       calls `emit(values)` for each bin of a row, from `first` up
//                                       to column `end`. A bin with no pixels is `fill`.
//
// and for nchw.cuh and small_output.cuh:
//
//   Partial<width>                      a column of pixels, reduced over one row of bins
//   columns(roi, width)                 the columns that the ROI reads
//   pixel_of(table, columns, slot)      where one of them is
//   vertical_pass<width, loads>(table, row, read)
//                                       gives a partial, from `read(wanted, y)`
//   horizontal_pass<width>(table, columns, bin, partial_at, fill)
//                                       gives a bin, from `partial_at(slot)`
//
// All kernels reduce vertically first and then horizontally, so they give the same bits.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

// With more shared memory than this, a kernel would have to opt in on each device. The rest of the
// 48 KiB is for its static variables.
constexpr int kMaxSharedBytes = 47 << 10;

struct PoolerLimits {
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
  int channel;  // for nchw.cuh, the index of a vector of channels
  int row;
  int column;
};

// One of `threads` that fill the table of ROI `k` together. Meanwhile the last of them calls
// `describe(roi, maps, width, fill)`, to leave in shared memory what else the block needs.
template <typename W, typename Pooler, typename Describe>
__device__ __forceinline__ void prepare_roi_with(int thread, int threads, const RoiBatch& batch,
                                                 int k, const Pyramid& features,
                                                 const Pooler& pooler, char* table,
                                                 const Describe& describe) {
  const bool describes = thread == threads - 1;
  const int lines = pooler.grid.height + pooler.grid.width;
  if (!describes && thread >= lines) return;
  const Roi roi = batch[k];
  const View4d& maps = features.maps[roi.level];
  // On a map of no pixels, every bin is empty.
  const bool valid = roi.status == RoiStatus::kValid;
  const int width = valid ? maps.width : 0;
  if (describes) describe(roi, maps, width, valid ? 0 : fill_value_for<W>(roi.status));
  for (int line = thread; line < lines; line += threads) {
    pooler.prepare(table, line, roi, valid ? maps.height : 0, width);
  }
}

// The same with the whole block.
template <typename W, typename Pooler, typename Describe>
__device__ __forceinline__ void prepare_roi(const RoiBatch& batch, int k, const Pyramid& features,
                                            const Pooler& pooler, char* table,
                                            const Describe& describe) {
  prepare_roi_with<W>(threadIdx.x, blockDim.x, batch, k, features, pooler, table, describe);
  __syncthreads();
}

}  // namespace detection_ops::cuda
