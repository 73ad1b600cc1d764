// Folds a panel of a rotated ROI's samples into taps (see rotated_taps.h).
//
//   rows of samples --vectors across samples--> bilinear weights --a block at a time--> taps
//
// The samples of a block lie close together, and share most of their pixels. Their weights are
// added up in a dense patch, as in a sparse accumulator, which is then read out and cleared.
#pragma once

#include "cpu/roi/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

// One row of a panel, as a structure of arrays.
struct SampleRow {
  int y[Panel::kMaxColumns];
  int x[Panel::kMaxColumns];
  double y_weights[2][Panel::kMaxColumns];
  double x_weights[2][Panel::kMaxColumns];

  // In whole vectors, which the compiler makes of the inner loops. Clamping makes the surplus safe.
  OPS_INLINE void fill(const SampleLattice& lattice, Position origin, Span columns) {
    constexpr int kLanes = clamp(OPS_VECTOR_BYTES / int{sizeof(int)}, 1, 8);
    static_assert(Panel::kMaxColumns % kLanes == 0);
    for (int first = 0; first < columns.size(); first += kLanes) {
      double ys[kLanes];
      double xs[kLanes];
      OPS_NO_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const Position point =
            lattice.clamped(lattice.position(origin, columns.begin + first + lane));
        ys[lane] = point.y;
        xs[lane] = point.x;
      }
      OPS_NO_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto [down, across] = lattice.taps<double>({ys[lane], xs[lane]});
        const int i = first + lane;
        y[i] = down.low;
        x[i] = across.low;
        y_weights[0][i] = down.weights[0];
        y_weights[1][i] = down.weights[1];
        x_weights[0][i] = across.weights[0];
        x_weights[1][i] = across.weights[1];
      }
    }
  }

  // Calls `visit(y, x, weight)` for a sample's four pixels.
  template <typename Visit>
  OPS_INLINE void for_each_pixel(int i, const Visit& visit) const {
    OPS_UNROLL
    for (int pixel = 0; pixel < 4; ++pixel) {
      const int down = pixel / 2, across = pixel % 2;
      visit(y[i] + down, x[i] + across, y_weights[down][i] * x_weights[across][i]);
    }
  }
};

// With no branch. A pixel of no weight is dropped: it may be past the edge, or hold an infinity.
template <typename T>
OPS_INLINE void append(PixelTap<T>*& end, int y, int x, double weight) {
  const auto rounded = static_cast<T>(weight);
  *end = {y, x, rounded};
  end += rounded > 0 ? 1 : 0;
}

// `columns` count from the panel's first.
template <typename T>
OPS_INLINE void fold_block(const Panel& panel, const SampleRow* rows, Span columns, Patch& patch,
                           PixelTap<T>*& end) {
  const int top = rows[0].y[columns.begin] - Patch::kRadius;
  const int left = rows[0].x[columns.begin] - Patch::kRadius;
  Footprint hull = {{INT32_MAX, 0}, {INT32_MAX, 0}};
  for (int r = 0; r < panel.rows.size(); ++r) {
    const SampleRow& row = rows[r];
    const int last = min(columns.end, panel.lines[r].end - panel.columns.begin) - 1;
    const int first = max(columns.begin, panel.lines[r].begin - panel.columns.begin);
    if (first > last) continue;
    for (int i = first; i <= last; ++i) {
      row.for_each_pixel(i, [&](int y, int x, double weight)
                                OPS_INLINE_LAMBDA { patch.weights[y - top][x - left] += weight; });
    }
    const auto widen = [&](Span& span, const int* pixels) OPS_INLINE_LAMBDA {
      span = {min(span.begin, min(pixels[first], pixels[last])),
              max(span.end, max(pixels[first], pixels[last]) + 2)};
    };
    widen(hull.rows, row.y);
    widen(hull.columns, row.x);
  }
  for (int y = hull.rows.begin; y < hull.rows.end; ++y) {
    for (int x = hull.columns.begin; x < hull.columns.end; ++x) {
      double& weight = patch.weights[y - top][x - left];
      append(end, y, x, weight);
      weight = 0;
    }
  }
}

template <typename T>
void rotated_fold(SampleLattice lattice, const Panel& panel, Patch& patch, TapBuffer<T>& buffer) {
  SampleRow rows[Panel::kMaxBlockSide];
  for (int r = 0; r < panel.rows.size(); ++r) {
    rows[r].fill(lattice, lattice.origin_of(panel.rows.begin + r), panel.columns);
  }
  const int bin_row = lattice.rows().bin_of(panel.rows.begin);
  const int block_width = panel.block_width;
  const bool merges = panel.rows.size() > 1 || block_width > 1;
  const int width = panel.columns.size();
  PixelTap<T>* end = buffer.taps + buffer.tap_count;
  BinRun* run = buffer.runs + buffer.run_count;
  for (int j = lattice.columns().bin_of(panel.columns.begin), i = 0; i < width; ++j) {
    const int bin_end = lattice.columns().in_bin(j, panel.columns).end - panel.columns.begin;
    const PixelTap<T>* begin = end;
    for (; i < bin_end; i = min(i + block_width, bin_end)) {
      if (merges) {
        fold_block(panel, rows, {i, min(i + block_width, bin_end)}, patch, end);
      } else {
        rows[0].for_each_pixel(
            i, [&](int y, int x, double weight) OPS_INLINE_LAMBDA { append(end, y, x, weight); });
      }
    }
    *run++ = {bin_row, j, static_cast<int>(end - begin)};
  }
  buffer.tap_count = static_cast<int>(end - buffer.taps);
  buffer.run_count = static_cast<int>(run - buffer.runs);
}

}  // namespace
}  // namespace detection_ops::cpu
