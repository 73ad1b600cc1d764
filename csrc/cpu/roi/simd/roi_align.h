// ROIAlign of one ROI. Every forward loop sums vertically first and then horizontally, so the
// result does not depend on which of them ran.
#pragma once

#include "cpu/roi/simd/channel_loops.h"
#include "cpu/roi/simd/kernels.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
struct TapRange {
  const Tap<T>* first;
  const Tap<T>* last;

  OPS_INLINE TapRange(const AxisTaps<T>& axis, int bin)
      : first(axis.taps + axis.starts[bin]), last(axis.taps + axis.starts[bin + 1]) {}
  OPS_INLINE const Tap<T>* begin() const { return first; }
  OPS_INLINE const Tap<T>* end() const { return last; }
  OPS_INLINE bool empty() const { return first == last; }

  OPS_INLINE void clip(Span pixels) {
    while (!empty() && first->pixel < pixels.begin) ++first;
    while (!empty() && last[-1].pixel >= pixels.end) --last;
  }
};

// Calls `visit(taps)`, with an array if they are few. They and their addresses then stay in
// registers.
template <typename T, typename Visit>
OPS_INLINE void with_static_count(TapRange<T> range, const Visit& visit) {
  const Tap<T>* taps = range.first;
  switch (range.last - taps) {
    case 2: {
      const Tap<T> few[] = {taps[0], taps[1]};
      return visit(few);
    }
    case 3: {
      const Tap<T> few[] = {taps[0], taps[1], taps[2]};
      return visit(few);
    }
    case 4: {
      const Tap<T> few[] = {taps[0], taps[1], taps[2], taps[3]};
      return visit(few);
    }
    default:
      return visit(range);
  }
}

// Where the values of each pixel along one axis start.
template <typename T>
struct Source {
  const T* data;
  int64_t stride;
  int origin;
  int mask;  // as HwcView::row_mask

  OPS_INLINE const T* at(int pixel) const { return data + ((pixel - origin) & mask) * stride; }
};

// Runs of adjacent values, and how far apart they lie where they are read and written.
struct Runs {
  int count;
  int length;
  int64_t from_pitch;
  int64_t to_pitch;
};

template <typename T, typename Taps>
OPS_INLINE void blend_with(const Taps& taps, Source<T> from, Runs runs, T* to) {
  with_static_depth(runs.length, true, [&](int length, bool adjacent) OPS_INLINE_LAMBDA {
    for (int run = 0; run < runs.count; ++run) {
      for_each_pack<T>(length, adjacent, [&](int i, auto pack) OPS_INLINE_LAMBDA {
        using P = decltype(pack);
        using V = typename P::Part;
        V sum[P::kParts] = {};
        for (const Tap<T> tap : taps) {
          const T* values = from.at(tap.pixel) + run * runs.from_pitch + i;
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) {
            sum[p] += tap.weight * load<V>(values + p * P::kLanes);
          }
        }
        T* sums = to + run * runs.to_pitch + i;
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) store(sums + p * P::kLanes, sum[p]);
      });
    }
  });
}

// Sums the taps' pixels, times their weights, for each value of the runs.
template <typename T>
void blend(TapRange<T> taps, const Source<T>& from, const Runs& runs, T* to) {
  with_static_count(
      taps, [&](const auto& known) OPS_INLINE_LAMBDA { blend_with(known, from, runs, to); });
}

// A separable filter. The vertical pass fills a line buffer for each row of bins, whose columns the
// horizontal pass then shares. Short lines are taken several at a time, so that a column of bins
// loads its taps once for them all. Channels are adjacent, unless there is only one.
template <typename T>
void align_separable(HwcView<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                     int channels, HwcView<T> bins, T* lines) {
  const int left = columns.footprint.begin;
  const int width = columns.footprint.size();
  const int length = width * channels;
  const Source<T> map_rows = {map.at(0, left), map.stride_y, 0, map.row_mask};
  const Source<T> line_columns = {lines, channels, left, kAllRows};
  const Runs along_row = map.stride_x == channels ? Runs{1, length, 0, 0}
                                                  : Runs{width, channels, map.stride_x, channels};
  const int together = max(tuning::kLineBufferL1Values / length, 1);
  for (int first = 0; first < rows.bins; first += together) {
    const Runs down_column = {min(together, rows.bins - first), channels, length, bins.stride_y};
    for (int i = 0; i < down_column.count; ++i) {
      blend({rows, first + i}, map_rows, along_row, lines + i * length);
    }
    for (int j = 0; j < columns.bins; ++j) {
      blend({columns, j}, line_columns, down_column, bins.at(first, j));
    }
  }
}

// Each bin of row `i` reads its own pixels.
template <typename T, typename Taps>
OPS_INLINE void align_bins(HwcView<const T> map, const Taps& row_taps, const AxisTaps<T>& columns,
                           int channels, bool adjacent, HwcView<T> bins, int i) {
  for (int j = 0; j < columns.bins; ++j) {
    const TapRange<T> column_taps(columns, j);
    for_each_pack<T>(channels, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
      using P = decltype(pack);
      using V = typename P::Part;
      V sum[P::kParts] = {};
      for (const Tap<T> x : column_taps) {
        V column[P::kParts] = {};
        for (const Tap<T> y : row_taps) {
          const T* pixel = map.at(y.pixel, x.pixel) + c * map.stride_c;
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) {
            column[p] += y.weight * load<V>(pixel + P::offset(p, map.stride_c));
          }
        }
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) sum[p] += x.weight * column[p];
      }
      T* bin = bins.at_channel(c).at(i, j);
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) store(bin + P::offset(p, bins.stride_c), sum[p]);
    });
  }
}

template <typename T>
void align_direct(HwcView<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                  int channels, bool adjacent, HwcView<T> bins) {
  with_static_depth(channels, adjacent, [&](int depth, bool vectors) OPS_INLINE_LAMBDA {
    for (int i = 0; i < rows.bins; ++i) {
      with_static_count<T>({rows, i}, [&](const auto& row_taps) OPS_INLINE_LAMBDA {
        align_bins(map, row_taps, columns, depth, vectors, bins, i);
      });
    }
  });
}

template <typename T>
void align_small(const HwcView<const T>& map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                 int channels, const HwcView<T>& bins) {
  const auto align = [&](int depth) OPS_INLINE_LAMBDA {
    for (int i = 0; i < rows.bins; ++i)
      align_bins(map, TapRange<T>(rows, i), columns, depth, false, bins, i);
  };
  channels == 1 ? align(1) : align(channels);
}

template <typename T>
void align_forward(AlignMethod method, const HwcView<const T>& map, const AxisTaps<T>& rows,
                   const AxisTaps<T>& columns, int channels, const HwcView<T>& bins, T* lines) {
  switch (method) {
    case AlignMethod::kSeparableNchw:
      for (int c = 0; c < channels; ++c) {
        align_separable(map.at_channel(c), rows, columns, 1, bins.at_channel(c), lines);
      }
      return;
    case AlignMethod::kSeparableNhwc:
      return align_separable(map, rows, columns, channels, bins, lines);
    case AlignMethod::kDirect:
      return align_direct(map, rows, columns, channels, map.stride_c == 1 && bins.stride_c == 1,
                          bins);
  }
}

template <typename T>
void align_backward(const HwcView<const T>& bin_view, const AxisTaps<T>& rows,
                    const AxisTaps<T>& columns, int channels, const HwcView<T>& map_view,
                    Span band) {
  // Copies, which no store can alias.
  const HwcView<const T> bins = bin_view;
  const HwcView<T> map = map_view;
  const auto scatter = [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    for (int i = 0; i < rows.bins; ++i) {
      TapRange<T> row_taps(rows, i);
      row_taps.clip(band);
      if (row_taps.empty()) continue;
      for (int j = 0; j < columns.bins; ++j) {
        const TapRange<T> column_taps(columns, j);
        for_each_pack<T>(depth, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
          using P = decltype(pack);
          using V = typename P::Part;
          const HwcView<T> to = map.at_channel(c);
          const T* bin = bins.at_channel(c).at(i, j);
          for (const Tap<T> y : row_taps) {
            V share[P::kParts];
            OPS_UNROLL
            for (int p = 0; p < P::kParts; ++p)
              share[p] = y.weight * load<V>(bin + P::offset(p, bins.stride_c));
            for (const Tap<T> x : column_taps) {
              T* pixel = to.at(y.pixel, x.pixel);
              // All loads go first. Planes may lie a multiple of 4 KiB apart, and a load would then
              // wait for the last plane's store.
              V sum[P::kParts];
              OPS_UNROLL
              for (int p = 0; p < P::kParts; ++p) {
                sum[p] = load<V>(pixel + P::offset(p, map.stride_c)) + x.weight * share[p];
              }
              OPS_UNROLL
              for (int p = 0; p < P::kParts; ++p) store(pixel + P::offset(p, map.stride_c), sum[p]);
            }
          }
        });
      }
    }
  };
  if (channels == 1) return scatter(1, false);  // too little work to hide a loop over packs
  with_static_depth(channels, map.stride_c == 1 && bins.stride_c == 1, scatter);
}

}  // namespace
}  // namespace detection_ops::cpu
