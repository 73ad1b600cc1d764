#include "cpu/backward.h"
#include "cpu/forward.h"
#include "cpu/solve.h"

namespace detection_ops::cpu {
namespace {

// The taps of one axis of one ROI at a time.
template <typename T>
class TapList {
 public:
  AxisTaps<T> fill(const AlignAxis& axis, int bins, int sampling_ratio) {
    Tap<T>* taps = taps_.reserve(AlignAxis::most_taps(bins, sampling_ratio, axis.reach().size()));
    int64_t* starts = starts_.reserve(bins + 1);
    int64_t count = 0;
    for (int bin = 0; bin < bins; ++bin) {
      starts[bin] = count;
      axis.for_each_tap<T>(bin, [&](int pixel, T weight) { taps[count++] = {pixel, weight}; });
    }
    starts[bins] = count;
    return {taps, starts, bins, axis.reach()};
  }

 private:
  Scratch<Tap<T>> taps_;
  Scratch<int64_t> starts_;
};

template <typename T>
class Aligner {
 public:
  static double reads(const AlignGrid& grid, const Reach& reach) {
    const auto taps = [&](int bins, Span pixels) {
      return static_cast<double>(AlignAxis::most_taps(bins, grid.sampling_ratio, pixels.size()));
    };
    return taps(grid.height, reach.rows) * taps(grid.width, reach.columns);
  }

  static double adds(const AlignGrid& grid, const Reach& reach) { return reads(grid, reach); }

  template <typename Problem>
  void prepare(const Problem& problem, const Roi& roi, const Maps& maps) {
    const AlignGrid& grid = problem.grid;
    rows_ = row_list_.fill(grid.rows(roi, maps.height), grid.height, grid.sampling_ratio);
    columns_ = column_list_.fill(grid.columns(roi, maps.width), grid.width, grid.sampling_ratio);
  }

  void pool(const RoiAlignForward& /*problem*/, int /*k*/, Span channels, Pixels<const T> map,
            Pixels<T> bins) {
    T* line = line_.reserve(
        lesser(int64_t{columns_.reach.size()} * channels.size(), tuning::kLongestLine));
    kernels_.align_forward(map, rows_, columns_, channels.size(), bins, line);
  }

  void spread(const RoiAlignBackward& problem, int /*k*/, const Roi& roi, const Maps& maps,
              Span channels, Pixels<const T> bins, Pixels<T> sums) {
    prepare(problem, roi, maps);
    kernels_.align_backward(bins, rows_, columns_, channels.size(), sums);
  }

 private:
  const ComputeKernels<T>& kernels_ = kernels();
  TapList<T> row_list_;
  TapList<T> column_list_;
  AxisTaps<T> rows_ = {};
  AxisTaps<T> columns_ = {};
  Scratch<T> line_;
};

}  // namespace

void solve(const RoiAlignForward& problem) {
  run_forward<Aligner>(problem, Rois(problem));
}

void solve(const RoiAlignBackward& problem) {
  run_backward<Aligner>(problem);
}

}  // namespace detection_ops::cpu
