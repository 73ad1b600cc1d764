// Rotated ROIAlign's taps: each bin as a weighted sum of pixels, which all channels share.
//
//            bin 0             bin 1           A block is up to 8 x 8 close samples of one bin. A
//     . . . . : . . . | . . . . : . . .        pixel that several of them read becomes one tap.
//     . . . . : . . . | . . . . : . . .        A panel is some blocks side by side, and a run is
//     \_block_/                                the taps of one bin in one panel.
//
// The lattice alone decides the blocks and their order. So a pixel's gradient gets the same terms
// whatever window the samples are clipped to.
#pragma once

#include <utility>

#include "core/roi/rotated_grid.h"

namespace detection_ops::cpu {

template <typename T>
struct PixelTap {
  int y;
  int x;
  T weight;
};

struct BinRun {
  int row;
  int column;
  int taps;  // how many. They follow those of the run before.
};

template <typename T>
struct TapList {
  const BinRun* runs;
  const PixelTap<T>* taps;
  int run_count;
  int tap_count;
};

struct Panel {
  static constexpr int kMaxBlockSide = 8;
  static constexpr int kMaxColumns = 32;

  // Along one axis. A block spans at most 7 pixels, and sparse samples have nothing to merge.
  static int block_side(const LatticeAxis& axis) {
    const double step = axis.spacing();
    return min(axis.per_bin(), step <= 1 ? kMaxBlockSide : step <= 2 ? kMaxBlockSide / 2 : 1);
  }

  Span rows;     // of one block
  Span columns;  // from the start of a block
  int block_width;
  Span lines[kMaxBlockSide];  // each row's columns that are in the window
};

// The weights of the pixels around a block's first sample. All are zero between blocks.
struct Patch {
  static constexpr int kRadius = 11;  // a block's diagonal, rounded up, and the second tap

  double weights[2 * kRadius + 1][2 * kRadius + 1] = {};
};

template <typename T>
struct TapBuffer {
  static constexpr int kMaxTaps = 4 * Panel::kMaxBlockSide * Panel::kMaxColumns;
  static constexpr int kMaxRuns = 4 * Panel::kMaxColumns;

  bool has_room_for(const Panel& panel) const {
    return tap_count + 4 * panel.rows.size() * panel.columns.size() <= kMaxTaps &&
           run_count + panel.columns.size() <= kMaxRuns;
  }

  // Valid until the next panel is folded.
  TapList<T> take() {
    return {runs, taps, std::exchange(run_count, 0), std::exchange(tap_count, 0)};
  }

  int run_count = 0;
  int tap_count = 0;
  BinRun runs[kMaxRuns];
  PixelTap<T> taps[kMaxTaps + 1];  // a tap is written before it is known to count
};

// Calls `visit(panel)` for panels that hold every sample in the window.
template <typename Visit>
void for_each_panel(const SampleLattice& lattice, const Window& window, const Visit& visit) {
  const LatticeAxis& rows = lattice.rows();
  const LatticeAxis& columns = lattice.columns();
  if (rows.per_bin() == 0 || columns.per_bin() == 0) return;
  const Span reached = lattice.rows_near(window);
  if (reached.empty()) return;
  const int block_height = Panel::block_side(rows);
  Panel panel;
  panel.block_width = Panel::block_side(columns);
  const auto block_start = [](const LatticeAxis& axis, int side, int sample) {
    return sample - sample % axis.per_bin() % side;
  };
  for (int top = block_start(rows, block_height, reached.begin); top < reached.end;
       top = panel.rows.end) {
    panel.rows = rows.in_bin(rows.bin_of(top), {top, top + block_height});
    Span all = {INT32_MAX, 0};
    for (int r = 0; r < panel.rows.size(); ++r) {
      const Span line = lattice.clip(lattice.origin_of(top + r), columns.all(), window);
      if (!line.empty()) all = {min(all.begin, line.begin), max(all.end, line.end)};
      panel.lines[r] = line;
    }
    if (all.empty()) continue;
    int left = all.begin > 0 ? block_start(columns, panel.block_width, all.begin) : 0;
    for (; left < all.end; left = panel.columns.end) {
      const int limit = left + Panel::kMaxColumns;
      panel.columns = {left,
                       limit >= all.end ? all.end : block_start(columns, panel.block_width, limit)};
      visit(panel);
    }
  }
}

}  // namespace detection_ops::cpu
