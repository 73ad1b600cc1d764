// The ROI ops' inner loops, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/roi/align_grid.h"
#include "cpu/roi/rotated_taps.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

constexpr int kAllRows = -1;

// Some channels of one map, or of one ROI's bins. Only adjacent channels are taken as vectors.
template <typename T>
struct HwcView {
  T* data;
  int64_t stride_y;
  int64_t stride_x;
  int64_t stride_c;
  int row_mask = kAllRows;  // a staged copy may be a ring buffer, of a power of two of rows

  OPS_INLINE T* at(int y, int x) const { return data + ((y & row_mask) * stride_y + x * stride_x); }
  OPS_INLINE HwcView at_channel(int c) const {
    return {data + c * stride_c, stride_y, stride_x, stride_c, row_mask};
  }
};

// Bin i has the taps from starts[i] up to starts[i + 1].
template <typename T>
struct AxisTaps {
  const Tap<T>* taps;
  const int64_t* starts;
  int bins;
  Span footprint;  // from the lowest tap to the highest

  OPS_INLINE int64_t count() const { return starts[bins]; }
};

// Bin i covers pixels[i].
struct AxisSpans {
  const Span* pixels;
  int bins;
};

// One ROI's argmax, as ROIPool's backward pass reads it.
struct ArgmaxView {
  HwcView<const int32_t> argmax;
  int64_t prefetch_offset;  // to the next ROI's, in elements, or 0 for no prefetch
  int map_width;
  Span band;  // the rows that are added to
};

enum class AlignMethod : uint8_t { kDirect, kSeparableNhwc, kSeparableNchw };

// T is float or double.
template <typename T>
struct RoiKernels {
  // `lines` has room for the channels of the footprint's columns, or for tuning::kMaxLineBuffer
  // values, and for at least tuning::kLineBufferL1Values.
  void (*align_forward)(AlignMethod method, const HwcView<const T>& map, const AxisTaps<T>& rows,
                        const AxisTaps<T>& columns, int channels, const HwcView<T>& bins, T* lines);
  // The same, in plain scalar loops.
  void (*align_small)(const HwcView<const T>& map, const AxisTaps<T>& rows,
                      const AxisTaps<T>& columns, int channels, const HwcView<T>& bins);
  // Adds to the rows `band` of `map`.
  void (*align_backward)(const HwcView<const T>& bins, const AxisTaps<T>& rows,
                         const AxisTaps<T>& columns, int channels, const HwcView<T>& map,
                         Span band);
  // Appends a panel's taps to a buffer that has room for them.
  void (*rotated_fold)(SampleLattice lattice, const Panel& panel, Patch& patch,
                       TapBuffer<T>& buffer);
  void (*clear_bins)(HwcView<T> bins, int height, int width, int channels);
  // Adds to `bins`.
  void (*rotated_forward)(HwcView<const T> map, TapList<T> list, int channels, HwcView<T> bins);
  // Adds to the rows `band` of `map`.
  void (*rotated_backward)(HwcView<const T> bins, TapList<T> list, int channels, HwcView<T> map,
                           Span band);
  // `argmax` has adjacent channels, or null data.
  void (*pool_forward)(HwcView<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                       int channels, HwcView<T> bins, HwcView<int32_t> argmax);
  // As `unpool_scalar` in unpool.h, for `bins` with adjacent channels.
  void (*unpool_block)(HwcView<const T> bins, ArgmaxView argmax_view, int height, int width,
                       int channels, HwcView<T> map);
  // Likewise, if `map` and the argmax have adjacent channels too. Null if vectors are too short.
  void (*unpool_masked)(HwcView<const T> bins, ArgmaxView argmax_view, AxisSpans rows,
                        AxisSpans columns, int channels, HwcView<T> map);
};

struct RoiSimd : RoiKernels<float>, RoiKernels<double> {};

}  // namespace detection_ops::cpu
