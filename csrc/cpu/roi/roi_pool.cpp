#include "cpu/roi/backward.h"
#include "cpu/roi/forward.h"
#include "cpu/roi/solve.h"
#include "cpu/roi/variants.h"

namespace detection_ops::cpu {
namespace {

// The pixels of one ROI's bins.
class BinSpans {
 public:
  // Estimates their sum over the bins.
  static double pixels(const PoolGrid& grid, const Footprint& footprint) {
    return static_cast<double>(footprint.rows.size() + grid.height) *
           (footprint.columns.size() + grid.width);
  }

  void list(const PoolGrid& grid, const Roi& roi, const View4d& maps) {
    rows_ = list(grid.rows(roi, maps.height), grid.height, row_memory_);
    columns_ = list(grid.columns(roi, maps.width), grid.width, column_memory_);
  }

  AxisSpans rows() const { return rows_; }
  AxisSpans columns() const { return columns_; }

 private:
  static AxisSpans list(const PoolAxis& axis, int bins, Scratch<Span>& memory) {
    Span* pixels = memory.reserve(bins);
    for (int bin = 0; bin < bins; ++bin) pixels[bin] = axis.pixels_of(bin);
    return {pixels, bins};
  }

  Scratch<Span> row_memory_;
  Scratch<Span> column_memory_;
  AxisSpans rows_ = {};
  AxisSpans columns_ = {};
};

template <typename T>
class MaxPooler {
 public:
  static constexpr bool kStreams = false;

  static double reads(const PoolGrid& grid, const Footprint& footprint) {
    return BinSpans::pixels(grid, footprint);
  }

  void prepare(const RoiPoolForward& problem, int /*k*/, const Roi& roi, const View4d& maps) {
    spans_.list(problem.grid, roi, maps);
  }

  void pool(const RoiPoolForward& problem, int k, Span channels, HwcView<const T> map,
            HwcView<T> bins) {
    const ChannelBlock<int32_t> argmax = {problem.argmax, k, channels};
    kernels_.pool_forward(map, problem.features.maps[0].width, spans_.rows(), spans_.columns(),
                          channels.size(), bins,
                          problem.argmax.data ? argmax.in_place<int32_t>() : HwcView<int32_t>{});
  }

 private:
  const RoiKernels<T>& kernels_ = simd_table<RoiSimd>();
  BinSpans spans_;
};

// Each channel's gradient goes to a different pixel. Small bins add masked vectors at all their
// pixels, and larger ones a scalar at each argmax. Both give the same bits.
template <typename T>
class MaxScatterer {
 public:
  static double adds(const PoolGrid& grid, const Footprint& /*footprint*/) {
    return static_cast<double>(grid.height) * grid.width;
  }

  static bool adds_densely(const PoolGrid& grid, const Footprint& footprint) {
    return BinSpans::pixels(grid, footprint) <= tuning::kDenseBinMaxPixels * adds(grid, footprint);
  }

  void scatter(const RoiPoolBackward& problem, int k, const Roi& roi, const View4d& maps,
               Span channels, HwcView<const T> bins, HwcView<T> sums) {
    const PoolGrid grid = problem.grid;
    const ArgmaxView argmax_view = view_argmax(problem.argmax, k, channels, maps);
    const int depth = channels.size();
    const bool vectors = kernels_.unpool_masked != nullptr && depth >= tuning::kNarrowChannels &&
                         argmax_view.argmax.stride_c == 1 && sums.stride_c == 1;
    if (vectors &&
        variants::masked_scatter.choose(adds_densely(grid, footprint_of(grid, roi, maps)))) {
      spans_.list(grid, roi, maps);
      kernels_.unpool_masked(bins, argmax_view, spans_.rows(), spans_.columns(), depth, sums);
    } else {
      kernels_.unpool_scalar(bins, argmax_view, grid.height, grid.width, depth, sums);
    }
  }

 private:
  // The next ROI is usually on this map too. With all its channels, the hardware prefetches it.
  static ArgmaxView view_argmax(const View4d& argmax, int k, Span channels, const View4d& maps) {
    const bool fetches = k + 1 < argmax.count && channels.size() < argmax.channels;
    return {ChannelBlock<int32_t>{argmax, k, channels}.in_place<const int32_t>(),
            fetches ? argmax.stride_n : 0, maps.width, static_cast<uint32_t>(maps.area())};
  }

  const RoiKernels<T>& kernels_ = simd_table<RoiSimd>();
  BinSpans spans_;
};

}  // namespace

void solve(const RoiPoolForward& problem) {
  const Rois rois(problem);
  if (const View4d& argmax = problem.argmax; argmax.data) {
    prefer_huge_pages(argmax.data, argmax.elements() * int64_t{sizeof(int32_t)});
    for (const int k : rois.rejected()) {
      std::fill_n(argmax.at<int32_t>(k), argmax.stride_n, kNoPixel);
    }
  }
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    Forward<T, MaxPooler<Wide<T>>, RoiPoolForward>(problem, rois).run();
  });
}

void solve(const RoiPoolBackward& problem) {
  const Rois rois(problem);
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    Backward<T, MaxScatterer<Wide<T>>, RoiPoolBackward>(problem, rois).run();
  });
}

}  // namespace detection_ops::cpu
