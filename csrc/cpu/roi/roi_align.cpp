#include "cpu/roi/backward.h"
#include "cpu/roi/forward.h"
#include "cpu/roi/solve.h"
#include "cpu/roi/tap_table.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {
namespace {

// The passes hand the problem on to each thread's AlignPooler, and the shared taps go with it.
template <typename T, typename Problem>
struct WithTaps : Problem {
  TapTable<T> taps;
};

template <typename T>
class AlignPooler {
 public:
  static constexpr bool kStreams = true;

  static double reads(const AlignGrid& grid, const Footprint& footprint) {
    const auto taps = [&](int bins, Span pixels) {
      return static_cast<double>(AlignAxis::max_taps(bins, grid.sampling_ratio, pixels.size()));
    };
    return taps(grid.height, footprint.rows) * taps(grid.width, footprint.columns);
  }

  static double adds(const AlignGrid& grid, const Footprint& footprint) {
    return reads(grid, footprint);
  }

  static bool adds_densely(const AlignGrid& /*grid*/, const Footprint& /*footprint*/) {
    return true;
  }

  template <typename Problem>
  void prepare(const WithTaps<T, Problem>& problem, int k, const Roi& roi, const View4d& maps) {
    taps_ = problem.taps.find(k, roi, maps, store_);
  }

  void pool(const RoiAlignForward& /*problem*/, int /*k*/, Span channels, HwcView<const T> map,
            HwcView<T> bins) {
    const int64_t line = int64_t{taps_.columns.footprint.size()} * channels.size();
    T* lines = lines_.reserve(clamp(line, tuning::kLineBufferL1Values, tuning::kMaxLineBuffer));
    kernels_.align_forward(choose_method(map, channels.size(), bins), map, taps_.rows,
                           taps_.columns, channels.size(), bins, lines);
  }

  void scatter(const WithTaps<T, RoiAlignBackward>& problem, int k, const Roi& roi,
               const View4d& maps, Span channels, HwcView<const T> bins, HwcView<T> sums) {
    prepare(problem, k, roi, maps);
    kernels_.align_backward(bins, taps_.rows, taps_.columns, channels.size(), sums);
  }

 private:
  AlignMethod choose_method(HwcView<const T> map, int channels, HwcView<T> bins) const {
    const AxisTaps<T>& columns = taps_.columns;
    const int64_t width = columns.footprint.size();
    // A map with no rows has a null address, which cannot be offset to a column.
    if (width == 0 || taps_.rows.footprint.empty()) return AlignMethod::kDirect;
    const int64_t taps = columns.starts[columns.bins];
    // Vectors along a row are worth some columns that no bin reads. Several channels can share
    // their loops instead, which is quicker for short rows.
    const bool long_rows = channels == 1 || taps >= tuning::kNchwLineMinTaps;
    if (map.stride_x == 1 && width <= tuning::kMaxLineBuffer &&
        variants::separable_nchw.choose(long_rows && width <= 2 * taps)) {
      return AlignMethod::kSeparableNchw;
    }
    // Vectors across channels gain from a line buffer only if bins share its columns.
    if (map.stride_c == 1 && bins.stride_c == 1 && width * channels <= tuning::kMaxLineBuffer &&
        variants::separable_nhwc.choose(taps * 100 >= width * tuning::kLineMinUsePercent)) {
      return AlignMethod::kSeparableNhwc;
    }
    return AlignMethod::kDirect;
  }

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
    const View4d& maps = problem.features.maps[0];
    const bool by_blocks = maps.channels > tuning::kWideChannels && !has_vectors<T>(maps);
    const WithTaps<W, Problem> tapped = {problem, {problem, rois, by_blocks}};
    Pass<T, AlignPooler<W>, WithTaps<W, Problem>>(tapped, rois).run();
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
