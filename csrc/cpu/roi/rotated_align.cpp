// Rotated ROIAlign, as a policy for the passes in forward.h and backward.h. They plan by each ROI's
// upright hull.
#include "cpu/roi/backward.h"
#include "cpu/roi/forward.h"
#include "cpu/roi/rotated_tap_table.h"
#include "cpu/roi/solve.h"

namespace detection_ops::cpu {
namespace {

// The passes hand the problem on to each thread's RotatedPooler, and the shared taps go with it.
template <typename T, typename Problem>
struct WithTaps : Problem {
  RotatedTapTable<T> taps;
};

template <typename T>
class RotatedPooler {
 public:
  static constexpr bool kStreams = false;
  static constexpr double kNchwAddCost = 1;

  // At most four taps for each sample.
  static double reads(const RotatedGrid& grid, const RotatedFootprint& footprint) {
    if (footprint.rows.empty()) return 0;
    const double bins = static_cast<double>(grid.height) * grid.width;
    const double ratio = min(grid.sampling_ratio, RotatedGrid::kMaxDenseSamples);
    return 4 * (ratio > 0 ? bins * ratio * ratio : bins + footprint.area);
  }

  static double adds(const RotatedGrid& grid, const RotatedFootprint& footprint) {
    return reads(grid, footprint);
  }

  // It clips the lattice's rows, and fetches all the bins.
  static double adds_per_revisit(const RotatedGrid& grid) {
    return tuning::kAddsPerAxisBin * (grid.height + grid.width) +
           tuning::kAddsPerBinFetch * grid.height * grid.width;
  }

  static bool adds_densely(const RotatedGrid& /*grid*/, const Footprint& /*footprint*/) {
    return true;
  }

  template <typename Value>
  OPS_INLINE static void prefetch(const RotatedGrid& grid, const RotatedRoi& roi,
                                  const Lookahead<Value>& ahead) {
    const bool one_sample = grid.sampling_ratio == 1 && grid.height == 1 && grid.width == 1;
    const double rows = one_sample ? 2 : fabs(roi.sin * roi.width) + fabs(roi.cos * roi.height) + 2;
    ahead.fetch_rows(roi.x, grid.position(roi.y) + 1 - rows / 2, rows);
  }

  OPS_INLINE static void prefetch(const RotatedAlignBackward& problem, int /*k*/,
                                  const RotatedRoi& roi, const Tile& /*tile*/,
                                  const Lookahead<T>& ahead) {
    prefetch(problem.grid, roi, ahead);
  }

  void prepare(const RotatedAlignForward& /*problem*/, int /*k*/, const RotatedRoi& roi,
               const View4d& maps) {
    roi_ = &roi;
    maps_ = &maps;
  }

  void pool(const WithTaps<T, RotatedAlignForward>& problem, int k, Span channels,
            const HwcView<const T>& map, const HwcView<T>& bins) {
    kernels_.clear_bins(bins, problem.grid.height, problem.grid.width, channels.size());
    problem.taps.for_each_list(k, *roi_, *maps_, {0, maps_->height}, folder_, [&](TapList<T> list) {
      kernels_.rotated_forward(map, list, channels.size(), bins);
    });
  }

  static Span rows_reached(const RotatedAlignBackward& problem, int /*k*/, const RotatedRoi& roi,
                           const View4d& maps) {
    return footprint_of(problem.grid, roi, maps).rows;
  }

  template <typename Use>
  void with_adder(const WithTaps<T, RotatedAlignBackward>& problem, const Tile& tile,
                  const HwcView<T>& sums, const Use& use) {
    use([&](int k, const RotatedRoi& roi, const HwcView<const T>& bins) {
      problem.taps.for_each_list(k, roi, tile.maps, tile.rows, folder_, [&](TapList<T> list) {
        kernels_.rotated_backward(bins, list, tile.channels.size(), sums, tile.rows);
      });
    });
  }

 private:
  const RoiKernels<T>& kernels_ = simd_table<RoiSimd>();
  const RotatedRoi* roi_ = nullptr;
  const View4d* maps_ = nullptr;
  TapFolder<T> folder_;
};

// `Pass` is Forward or Backward.
template <template <typename, typename, typename> class Pass, typename Problem>
void align(const Problem& problem) {
  const DecodedRois<RotatedRoi> rois(problem);
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    using W = Wide<T>;
    // The backward pass may share even an NHWC map among threads by its channels.
    const bool by_blocks =
        std::is_same_v<Problem, RotatedAlignBackward> || !has_vectors<T>(problem.features.maps[0]);
    const WithTaps<W, Problem> tapped = {problem, {problem, rois, by_blocks}};
    Pass<T, RotatedPooler<W>, WithTaps<W, Problem>>(tapped, rois).run();
  });
}

}  // namespace

void solve(const RotatedAlignForward& problem) {
  align<Forward>(problem);
}

void solve(const RotatedAlignBackward& problem) {
  align<Backward>(problem);
}

}  // namespace detection_ops::cpu
