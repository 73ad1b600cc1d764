// The ROI ops' inner loops, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/roi/align_grid.h"
#include "cpu/simd/dispatch.h"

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

// T is float or double.
template <typename T>
struct RoiKernels {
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
};

struct RoiSimd : RoiKernels<float>, RoiKernels<double> {};

}  // namespace detection_ops::cpu
