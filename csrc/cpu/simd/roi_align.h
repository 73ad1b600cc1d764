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

// One channel, vectorised along the row: each row of bins blends its map rows into `line` once.
template <typename T>
void align_forward_by_rows(Pixels<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                           Pixels<T> bins, T* __restrict line) {
  const int left = columns.reach.begin;
  const int width = columns.reach.size();
  for (int i = 0; i < rows.bins; ++i) {
    for (int x = 0; x < width; ++x) line[x] = 0;
    for (const Tap<T> y : TapRange<T>(rows, i)) {
      const T* row = map.at(y.pixel, left);
      for (int x = 0; x < width; ++x) line[x] += y.weight * row[x];
    }
    for (int j = 0; j < columns.bins; ++j) {
      T sum = 0;
      for (const Tap<T> x : TapRange<T>(columns, j)) sum += x.weight * line[x.pixel - left];
      *bins.at(i, j) = sum;
    }
  }
}

template <typename T>
void align_forward(Pixels<const T> map, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                   int channels, Pixels<T> bins, T* line) {
  // Blending whole rows would be wasted on an ROI that skips most of its columns.
  const bool dense = columns.reach.size() <= 2 * columns.starts[columns.bins];
  if (channels == 1 && map.stride_x == 1 && dense) {
    return align_forward_by_rows(map, rows, columns, bins, line);
  }
  for (int i = 0; i < rows.bins; ++i) {
    const TapRange<T> row_taps(rows, i);
    for (int j = 0; j < columns.bins; ++j) {
      const TapRange<T> column_taps(columns, j);
      T* bin = bins.at(i, j);
      for_each_pack<T>(channels, [&](int c, auto pack) {
        using P = decltype(pack);
        using V = typename P::Part;
        V sum[P::kParts] = {};
        for (const Tap<T> x : column_taps) {
          V column[P::kParts] = {};
          for (const Tap<T> y : row_taps) {
            const T* pixel = map.at(y.pixel, x.pixel) + c;
            OPS_UNROLL
            for (int p = 0; p < P::kParts; ++p) {
              column[p] += y.weight * load<V>(pixel + p * P::kLanes);
            }
          }
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) sum[p] += x.weight * column[p];
        }
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) store(bin + c + p * P::kLanes, sum[p]);
      });
    }
  }
}

template <typename T>
void align_backward(Pixels<const T> bins, const AxisTaps<T>& rows, const AxisTaps<T>& columns,
                    int channels, Pixels<T> map) {
  for_each_pack<T>(channels, [&](int c, auto pack) {
    using P = decltype(pack);
    using V = typename P::Part;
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
            T* pixel = map.at(y.pixel, x.pixel) + c;
            OPS_UNROLL
            for (int p = 0; p < P::kParts; ++p) {
              T* part = pixel + p * P::kLanes;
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
