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
  static constexpr double kNchwAddCost = 1;

  static double reads(const AlignGrid& grid, const Footprint& footprint) {
    const auto taps = [&](int bins, Span pixels) {
      return static_cast<double>(AlignAxis::max_taps(bins, grid.sampling_ratio, pixels.size()));
    };
    return taps(grid.height, footprint.rows) * taps(grid.width, footprint.columns);
  }

  static double adds(const AlignGrid& grid, const Footprint& footprint) {
    return reads(grid, footprint);
  }

  // It lays out the taps, and perhaps transposes the bins.
  static double adds_per_revisit(const AlignGrid& grid) {
    return tuning::kAddsPerAxisBin * (grid.height + grid.width) + 0.5 * grid.height * grid.width;
  }

  static bool adds_densely(const AlignGrid& /*grid*/, const Footprint& /*footprint*/) {
    return true;
  }

  // With few samples, the rows that they read lie around the middle.
  template <typename Value>
  OPS_INLINE static void prefetch(const AlignGrid& grid, const Roi& roi,
                                  const Lookahead<Value>& ahead) {
    const double samples =
        grid.sampling_ratio > 0 ? double{1} * grid.sampling_ratio * grid.height : HUGE_VAL;
    const double rows = min(roi.y2 - roi.y1 + 2, 2 * samples);
    ahead.fetch_rows(roi, (roi.y1 + roi.y2 - rows) / 2 + (grid.aligned ? 0.5 : 1), rows);
  }

  OPS_INLINE static void prefetch(const RoiAlignBackward& problem, int /*k*/, const Roi& roi,
                                  const Tile& /*tile*/, const Lookahead<T>& ahead) {
    prefetch(problem.grid, roi, ahead);
  }

  template <typename Problem>
  void prepare(const WithTaps<T, Problem>& problem, int k, const Roi& roi, const View4d& maps) {
    taps_ = &problem.taps.find(k, roi, maps, store_);
  }

  void pool(const RoiAlignForward& /*problem*/, int /*k*/, Span channels,
            const HwcView<const T>& map, const HwcView<T>& bins) {
    const double products = static_cast<double>(taps_->rows.count()) * taps_->columns.count();
    if (channels.size() < tuning::kNarrowChannels && products <= tuning::kPlainLoopMaxProducts) {
      return kernels_.align_small(map, taps_->rows, taps_->columns, channels.size(), bins);
    }
    const int64_t line = int64_t{taps_->columns.footprint.size()} * channels.size();
    T* lines = lines_.reserve(clamp(line, tuning::kLineBufferL1Values, tuning::kMaxLineBuffer));
    kernels_.align_forward(choose_method(map, channels.size(), bins), map, taps_->rows,
                           taps_->columns, channels.size(), bins, lines);
  }

  static Span rows_reached(const RoiAlignBackward& problem, int /*k*/, const Roi& roi,
                           const View4d& maps) {
    return problem.grid.rows(roi, maps.height).footprint();
  }

  template <typename Use>
  void with_adder(const WithTaps<T, RoiAlignBackward>& problem, const Tile& tile,
                  const HwcView<T>& sums, const Use& use) {
    use([&](int k, const Roi& roi, const HwcView<const T>& bins) {
      prepare(problem, k, roi, tile.maps);
      kernels_.align_backward(bins, taps_->rows, taps_->columns, tile.channels.size(), sums,
                              tile.rows);
    });
  }

 private:
  AlignMethod choose_method(const HwcView<const T>& map, int channels,
                            const HwcView<T>& bins) const {
    const AxisTaps<T>& columns = taps_->columns;
    const int64_t width = columns.footprint.size();
    // A map with no rows has a null address, which cannot be offset to a column.
    if (width == 0 || taps_->rows.footprint.empty()) return AlignMethod::kDirect;
    const int64_t taps = columns.count();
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
  const RoiTaps<T>* taps_ = nullptr;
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
