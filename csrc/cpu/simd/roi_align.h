// ROIAlign of one ROI. Every forward loop sums down the columns first and then across them, so the
// result does not depend on which of them ran.
#pragma once

#include "cpu/simd/vector.h"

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
};

// to[i] = the sum over taps of weight * from[(pixel - origin) * stride + i], for i below `count`.
template <typename T>
OPS_INLINE void blend(TapRange<T> taps, const T* from, int origin, int64_t stride, int count,
                      T* to) {
  const auto blend_with = [&](const auto& some_taps) OPS_INLINE_LAMBDA {
    for_each_pack<T>(count, true, [&](int i, auto pack) OPS_INLINE_LAMBDA {
      using P = decltype(pack);
      using V = typename P::Part;
      V sum[P::kParts] = {};
      for (const Tap<T> tap : some_taps) {
        const T* values = from + (tap.pixel - origin) * stride + i;
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) sum[p] += tap.weight * load<V>(values + p * P::kLanes);
      }
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) store(to + i + p * P::kLanes, sum[p]);
    });
  };
  if (taps.last - taps.first != 2) return blend_with(taps);
  // The rule where bins are smaller than pixels. These stay in registers.
  const Tap<T> pair[] = {taps.first[0], taps.first[1]};
  blend_with(pair);
}

// Each row of bins blends its rows of the map into `line` once, and its bins share those columns.
// Channels are adjacent, unless there is only one.
template <typename T>
OPS_INLINE void align_by_rows(Pixels<const T> map, const AxisTaps<T>& rows,
                              const AxisTaps<T>& columns, int channels, Pixels<T> bins, T* line) {
  const int left = columns.reach.begin;
  const int width = columns.reach.size();
  const int runs = map.stride_x == channels ? 1 : width;
  const int run = runs == 1 ? width * channels : channels;
  for (int i = 0; i < rows.bins; ++i) {
    for (int x = 0; x < runs; ++x) {
      blend<T>({rows, i}, map.at(0, left + x), 0, map.stride_y, run, line + x * run);
    }
    for (int j = 0; j < columns.bins; ++j) {
      blend<T>({columns, j}, line, left, channels, channels, bins.at(i, j));
    }
  }
}

// Each bin reads its own pixels.
template <typename T>
OPS_INLINE void align_by_bins(Pixels<const T> map, const AxisTaps<T>& rows,
                              const AxisTaps<T>& columns, int channels, bool adjacent,
                              Pixels<T> bins) {
  for (int i = 0; i < rows.bins; ++i) {
    const TapRange<T> row_taps(rows, i);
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
        T* bin = bins.from_channel(c).at(i, j);
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) store(bin + P::offset(p, bins.stride_c), sum[p]);
      });
    }
  }
}

template <typename T>
void align_forward(Pixels<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                   int channels, Pixels<T> bins, T* line) {
  // A map with no rows has a null address, which cannot be offset to a column.
  const int64_t width = rows.reach.empty() ? 0 : columns.reach.size();
  const int64_t taps = columns.starts[columns.bins];
  // Vectors along a row are worth some columns that no bin reads. Several channels can share their
  // loops instead, which is quicker for short rows.
  const bool planar = map.stride_x == 1 && (channels == 1 || taps >= tuning::kPlanarRowsFromTaps);
  if (planar && 0 < width && width <= lesser(2 * taps, tuning::kLongestLine)) {
    for (int c = 0; c < channels; ++c) {
      align_by_rows(map.from_channel(c), rows, columns, 1, bins.from_channel(c), line);
    }
    return;
  }
  // Vectors across channels gain from a line only if bins share its columns.
  const bool shared = 0 < width && width * channels <= tuning::kLongestLine &&
                      taps * 100 >= width * tuning::kLineFromUsePercent;
  const auto align = [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    if (adjacent && shared) return align_by_rows(map, rows, columns, depth, bins, line);
    align_by_bins(map, rows, columns, depth, adjacent, bins);
  };
  with_known_depth(channels, map.stride_c == 1 && bins.stride_c == 1, align);
}

template <typename T>
void align_backward(Pixels<const T> bins, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                    int channels, Pixels<T> map) {
  for_each_pack<T>(channels, map.stride_c == 1, [&](int c, auto pack) {
    using P = decltype(pack);
    using V = typename P::Part;
    const Pixels<T> to = map.from_channel(c);
    for (int i = 0; i < rows.bins; ++i) {
      const TapRange<T> row_taps(rows, i);
      for (int j = 0; j < columns.bins; ++j) {
        const TapRange<T> column_taps(columns, j);
        const T* bin = bins.at(i, j) + c;
        for (const Tap<T> y : row_taps) {
          V share[P::kParts];
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) share[p] = y.weight * load<V>(bin + p * P::kLanes);
          for (const Tap<T> x : column_taps) {
            T* pixel = to.at(y.pixel, x.pixel);
            OPS_UNROLL
            for (int p = 0; p < P::kParts; ++p) {
              T* part = pixel + P::offset(p, map.stride_c);
              store(part, load<V>(part) + x.weight * share[p]);
            }
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace detection_ops::cpu
