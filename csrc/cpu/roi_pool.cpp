#include "cpu/backward.h"
#include "cpu/forward.h"
#include "cpu/solve.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
class MaxPooler {
 public:
  static constexpr bool kStreams = false;

  static double reads(const PoolGrid& grid, const Reach& reach) {
    return static_cast<double>(reach.rows.size() + grid.height) *
           (reach.columns.size() + grid.width);
  }

  void prepare(const RoiPoolForward& problem, int /*k*/, const Roi& roi, const Maps& maps) {
    const PoolGrid& grid = problem.grid;
    rows_ = list_bins(grid.rows(roi, maps.height), grid.height, row_spans_);
    columns_ = list_bins(grid.columns(roi, maps.width), grid.width, column_spans_);
  }

  void pool(const RoiPoolForward& problem, int k, Span channels, Pixels<const T> map,
            Pixels<T> bins) {
    const Block<int32_t> argmax = {problem.argmax, k, channels};
    kernels_.pool_forward(map, problem.features.maps[0].width, rows_, columns_, channels.size(),
                          bins,
                          problem.argmax.data ? argmax.in_place<int32_t>() : Pixels<int32_t>{});
  }

 private:
  static AxisSpans list_bins(const PoolAxis& axis, int bins, Scratch<Span>& memory) {
    Span* pixels = memory.reserve(bins);
    for (int bin = 0; bin < bins; ++bin) pixels[bin] = axis.pixels_of(bin);
    return {pixels, bins};
  }

  const ComputeKernels<T>& kernels_ = kernels();
  Scratch<Span> row_spans_;
  Scratch<Span> column_spans_;
  AxisSpans rows_ = {};
  AxisSpans columns_ = {};
};

// Each channel's gradient goes to a different pixel, so there is nothing to vectorise.
template <typename T>
class MaxSpreader {
 public:
  static constexpr bool kStreams = false;

  static double adds(const PoolGrid& grid, const Reach& /*reach*/) {
    return static_cast<double>(grid.height) * grid.width;
  }

  void spread(const RoiPoolBackward& problem, int k, const Roi& /*roi*/, const Maps& maps,
              Span channels, Pixels<const T> bins, Pixels<T> sums) {
    const Maps argmax = problem.argmax;
    const auto area = static_cast<uint32_t>(maps.area());
    const int depth = channels.size();
    const int next = lesser(k + 1, argmax.count - 1);
    for (int i = 0; i < argmax.height; ++i) {
      for (int j = 0; j < argmax.width; ++j) {
        const int32_t* winners = argmax.at<int32_t>(k, channels.begin, i, j);
        // The winners lie a cache line here and there. The next ROI is usually on this map too.
        prefetch(argmax.at<int32_t>(next, channels.begin, i, j), depth * int64_t{sizeof(int32_t)});
        const T* bin = bins.at(i, j);
        for (int c = 0; c < depth; ++c) {
          const auto pixel = static_cast<uint32_t>(winners[c * argmax.stride_c]);
          if (pixel < area) sums.data[pixel * sums.stride_x + c * sums.stride_c] += bin[c];
        }
      }
    }
  }
};

}  // namespace

void solve(const RoiPoolForward& problem) {
  const Rois rois(problem);
  if (const Maps& argmax = problem.argmax; argmax.data) {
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
    Backward<T, MaxSpreader<Wide<T>>, RoiPoolBackward>(problem, rois).run();
  });
}

}  // namespace detection_ops::cpu
