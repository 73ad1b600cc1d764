// The inner loops, as a table of functions. Each instruction set fills one in from simd/, and the
// rest of the CPU code is compiled once. All tables give the same bits.
#pragma once

#include <string>
#include <vector>

#include "core/align_grid.h"
#include "core/overlap.h"

namespace detection_ops::cpu {

constexpr int kAllRows = -1;

// Some channels of one map, or of one ROI's bins. Only adjacent channels are taken as vectors.
template <typename T>
struct Pixels {
  T* data;
  int64_t stride_y;
  int64_t stride_x;
  int64_t stride_c;
  int row_mask = kAllRows;  // a copy may hold just the latest rows, as many as a power of two

  OPS_INLINE T* at(int y, int x) const { return data + ((y & row_mask) * stride_y + x * stride_x); }
  OPS_INLINE Pixels from_channel(int c) const {
    return {data + c * stride_c, stride_y, stride_x, stride_c, row_mask};
  }
};

// Positions by channels, with any strides.
template <typename T>
struct Matrix {
  T* data;
  int64_t position_stride;
  int64_t channel_stride;
};

// Bin i has the taps from starts[i] up to starts[i + 1].
template <typename T>
struct AxisTaps {
  const Tap<T>* taps;
  const int64_t* starts;
  int bins;
  Span reach;  // from the lowest tap to the highest
};

// Bin i covers pixels[i].
struct AxisSpans {
  const Span* pixels;
  int bins;
};

// One ROI's argmax, as ROIPool's backward pass reads it.
struct Winners {
  Pixels<const int32_t> argmax;
  int64_t to_next_roi;  // in elements, or 0 if that ROI is not worth fetching ahead
  int map_width;
  uint32_t map_area;
};

// Boxes, laid out for testing one against several at once.
constexpr int kBlockSize = 16;

template <typename T>
struct alignas(64) BoxBlock {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize], area[kBlockSize];
};

// Likewise, the children of a node in a tree of boxes.
template <typename T>
struct alignas(64) BoundsBlock {
  T x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize];
  T least_area[kBlockSize], most_area[kBlockSize];
};

// Goes one level down a tree. Of the `count` blocks that `parents` names, writes each entry that
// `box` may overlap too much to `children`, as `block * kBlockSize + lane`. Returns how many.
template <typename T, typename Block>
using Descend = int (*)(const Overlap<T>& overlap, const Box<T>& box, const Block* blocks,
                        const int* parents, int count, int* children);

// T is float or double.
template <typename T>
struct ComputeKernels {
  // `lines` has room for the channels of the columns in reach, or for tuning::kLongestLine values,
  // and for at least tuning::kLinesTogether.
  void (*align_forward)(Pixels<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                        int channels, Pixels<T> bins, T* lines);
  // Adds to `map`. `bins` has adjacent channels.
  void (*align_backward)(Pixels<const T> bins, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                         int channels, Pixels<T> map);
  // `argmax` has adjacent channels, or null data.
  void (*pool_forward)(Pixels<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                       int channels, Pixels<T> bins, Pixels<int32_t> argmax);
  // Adds to `map`, whose rows abut. `bins` has adjacent channels.
  void (*unpool_scalars)(Pixels<const T> bins, Winners winners, int height, int width, int channels,
                         Pixels<T> map);
  // Likewise, if `map` and the argmax have adjacent channels too. Null if vectors are too short.
  void (*unpool_vectors)(Pixels<const T> bins, Winners winners, AxisSpans rows, AxisSpans columns,
                         int channels, Pixels<T> map);
  bool (*overlaps_any)(const Overlap<T>& overlap, const Box<T>& box, const BoxBlock<T>* first,
                       const BoxBlock<T>* last);
  Descend<T, BoundsBlock<T>> near_nodes;
  Descend<T, BoxBlock<T>> overlapped_boxes;  // exact
  void (*iou_row)(const Box<T>& box, const BoxBlock<T>* columns, int count, T* row);
  // Lists the places of the values above `threshold`, in any order, and returns how many. `count`
  // is at most tuning::kScoreRun, and `places` has room for that many. It prefetches as many values
  // at `next`.
  int (*find_above)(const T* values, int count, T threshold, const T* next, int* places);
};

// Between a tensor of T, with any strides, and dense [positions, channels] values to compute on.
template <typename T>
struct CopyKernels {
  void (*pack)(Matrix<const T> from, int64_t positions, int channels, Wide<T>* to);
  void (*unpack)(const Wide<T>* from, int64_t positions, int channels, Matrix<T> to);
};

struct Kernels : ComputeKernels<float>,
                 ComputeKernels<double>,
                 CopyKernels<Float16>,
                 CopyKernels<BFloat16>,
                 CopyKernels<float>,
                 CopyKernels<double> {
  const char* name;
};

// The table in use: the widest that this CPU runs, until set_simd_path names another.
const Kernels& kernels();

// The tables that this CPU runs, widest first.
std::vector<std::string> simd_paths();

// Throws std::invalid_argument unless `name` is one of simd_paths().
void set_simd_path(const std::string& name);

}  // namespace detection_ops::cpu
