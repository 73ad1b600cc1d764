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
// and for direct.cuh:
//
//   pool_directly<T>(roi, maps, bin, fill)
//                                       gives a bin, with no table. It is warp-collective.
//
// All kernels reduce vertically first and then horizontally, so they give the same bits.
#pragma once

#include "cuda/common/launch.cuh"
#include "cuda/common/workspace.h"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/roi_batch.cuh"
#include "cuda/roi/tuning.h"

namespace detection_ops::cuda {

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

// What a block needs to know of an ROI, besides its table.
template <typename W>
struct alignas(16) RoiHeader {
  int level;
  int image;
  Columns columns;
  W fill;  // for bins with no pixels
};

// One of `threads` that fill the table of ROI `k` together. Meanwhile the last of them calls
// `describe(header)`.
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
  if (describes) {
    describe(RoiHeader<W>{roi.level, roi.image, pooler.columns(roi, width),
                          valid ? 0 : fill_value_for<W>(roi.status)});
  }
  for (int line = thread; line < lines; line += threads) {
    pooler.prepare(table, line, roi, valid ? maps.height : 0, width);
  }
}

// Each ROI's header and table, in global memory. Where several blocks share an ROI, that spares
// them the float64 geometry.
template <typename W>
struct PreparedRois {
  RoiHeader<W>* headers;  // null if each block prepares its own
  uint4* tables;
  int table_words;
};

template <typename W, typename Pooler>
__global__ void prepare_kernel(const __grid_constant__ RoiBatch batch,
                               const __grid_constant__ Pyramid features,
                               const __grid_constant__ Pooler pooler, PreparedRois<W> to) {
  const int threads = min(pooler.grid.height + pooler.grid.width, kWarpSize);
  const int slots = kWarpSize / threads;
  const int64_t k = batch.indices.begin +
                    (int64_t{blockIdx.x} * blockDim.x / kWarpSize + warp_id()) * slots +
                    lane_id() / threads;
  if (lane_id() >= slots * threads || k >= batch.indices.end) return;
  prepare_roi_with<W>(lane_id() % threads, threads, batch, static_cast<int>(k), features, pooler,
                      reinterpret_cast<char*>(to.tables + k * to.table_words),
                      [&](const RoiHeader<W>& header) { to.headers[k] = header; });
}

template <typename W, typename Pooler>
PreparedRois<W> prepare_rois(const RoiProblem& problem, const Pyramid& features,
                             const Pooler& pooler, int64_t table_bytes, Context& context) {
  PreparedRois<W> rois = {nullptr, nullptr, static_cast<int>(ceil_div(table_bytes, 16))};
  Workspace workspace;
  workspace.add(rois.headers, problem.rois.count);
  workspace.add(rois.tables, int64_t{problem.rois.count} * rois.table_words);
  workspace.allocate(context);
  const int slots = max(kWarpSize / (pooler.grid.height + pooler.grid.width), 1);
  for_each_batch(problem.rois, [&](const RoiBatch& batch) {
    launch(prepare_kernel<W, Pooler>, context,
           elementwise_config(int64_t{ceil_div(batch.indices.size(), slots)} * kWarpSize), batch,
           features, pooler, rois);
  });
  return rois;
}

// Block-collective. Fills or copies the table of ROI `k`, and calls `describe(header)` on one
// thread.
template <typename W, typename Pooler, typename Describe>
__device__ __forceinline__ void prepare_roi(const RoiBatch& batch, int k, const Pyramid& features,
                                            const Pooler& pooler, const PreparedRois<W>& prepared,
                                            char* table, const Describe& describe) {
  if (prepared.headers) {
    if (threadIdx.x == blockDim.x - 1) describe(prepared.headers[k]);
    const uint4* words = prepared.tables + int64_t{k} * prepared.table_words;
    for (int i = threadIdx.x; i < prepared.table_words; i += blockDim.x) {
      reinterpret_cast<uint4*>(table)[i] = words[i];
    }
  } else {
    prepare_roi_with<W>(threadIdx.x, blockDim.x, batch, k, features, pooler, table, describe);
  }
  __syncthreads();
}

}  // namespace detection_ops::cuda
