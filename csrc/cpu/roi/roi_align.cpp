#include "cpu/roi/backward.h"
#include "cpu/roi/forward.h"
#include "cpu/roi/solve.h"
#include "cpu/roi/tap_table.h"

namespace detection_ops::cpu {
namespace {

// The passes hand the problem on to each thread's Aligner, and the shared taps go with it.
template <typename T, typename Problem>
struct WithTaps : Problem {
  TapTable<T> taps;
};

template <typename T>
class Aligner {
 public:
  static constexpr bool kStreams = true;

  static double reads(const AlignGrid& grid, const Reach& reach) {
    const auto taps = [&](int bins, Span pixels) {
      return static_cast<double>(AlignAxis::most_taps(bins, grid.sampling_ratio, pixels.size()));
    };
    return taps(grid.height, reach.rows) * taps(grid.width, reach.columns);
  }

  static double adds(const AlignGrid& grid, const Reach& reach) { return reads(grid, reach); }

  static bool adds_densely(const AlignGrid& /*grid*/, const Reach& /*reach*/) { return true; }

  template <typename Problem>
  void prepare(const WithTaps<T, Problem>& problem, int k, const Roi& roi, const Maps& maps) {
    taps_ = problem.taps.find(k, roi, maps, store_);
  }

  void pool(const RoiAlignForward& /*problem*/, int /*k*/, Span channels, Pixels<const T> map,
            Pixels<T> bins) {
    const int64_t line = int64_t{taps_.columns.reach.size()} * channels.size();
    T* lines = lines_.reserve(clamped(line, tuning::kLinesTogether, tuning::kLongestLine));
    kernels_.align_forward(map, taps_.rows, taps_.columns, channels.size(), bins, lines);
  }

  void spread(const WithTaps<T, RoiAlignBackward>& problem, int k, const Roi& roi, const Maps& maps,
              Span channels, Pixels<const T> bins, Pixels<T> sums) {
    prepare(problem, k, roi, maps);
    kernels_.align_backward(bins, taps_.rows, taps_.columns, channels.size(), sums);
  }

 private:
  const RoiKernels<T>& kernels_ = simd_table<RoiSimd>();
  TapStore<T> store_;
  RoiTaps<T> taps_ = {};
  Scratch<T> lines_;
};

// `Pass` is Forward or Backward.
template <template <typename, typename, typename> class Pass, typename Problem>
void align(const Problem& problem) {
  const Rois rois(problem);
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    using W = Wide<T>;
    const Maps& maps = problem.features.maps[0];
    const bool by_blocks = maps.channels > tuning::kWideChannels && !has_vectors<T>(maps);
    const WithTaps<W, Problem> tapped = {problem, {problem, rois, by_blocks}};
    Pass<T, Aligner<W>, WithTaps<W, Problem>>(tapped, rois).run();
  });
}

}  // namespace

void solve(const RoiAlignForward& problem) {
  align<Forward>(problem);
}

void solve(const RoiAlignBackward& problem) {
  align<Backward>(problem);
}

}  // namespace detection_ops::cpu
