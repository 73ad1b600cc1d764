#include <type_traits>

#include "cpu/roi/backward.h"
#include "cpu/roi/forward.h"
#include "cpu/roi/solve.h"
#include "cpu/roi/unpool.h"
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

  OPS_INLINE static void prefetch(const PoolGrid& /*grid*/, const Roi& roi,
                                  const Lookahead<const T>& ahead) {
    ahead.fetch_rows(roi, roi.y1 + 0.5, roi.y2 - roi.y1 + 2);
  }

  void prepare(const RoiPoolForward& problem, int /*k*/, const Roi& roi, const View4d& maps) {
    spans_.list(problem.grid, roi, maps);
  }

  void pool(const RoiPoolForward& problem, int k, Span channels, const HwcView<const T>& map,
            const HwcView<T>& bins) {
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
  static constexpr double kNchwAddCost = tuning::kPoolNchwAddCost;

  static double adds(const PoolGrid& grid, const Footprint& /*footprint*/) {
    return static_cast<double>(grid.height) * grid.width;
  }

  static bool adds_densely(const PoolGrid& grid, const Footprint& footprint) {
    return BinSpans::pixels(grid, footprint) <= tuning::kDenseBinMaxPixels * adds(grid, footprint);
  }

  // Only an argmax tells which band it is in.
  static double adds_per_revisit(const PoolGrid& grid) { return adds(grid, {}); }

  // From the argmax, since the caller may give one that strays from its ROI.
  static Span rows_reached(const RoiPoolBackward& problem, int k, const Roi& /*roi*/,
                           const View4d& maps) {
    const Span pixels = pixels_named(problem.argmax, k, static_cast<int>(maps.area()));
    if (pixels.empty()) return {0, 0};
    return {pixels.begin / maps.width, (pixels.end - 1) / maps.width + 1};
  }

  // One bin stands for its row.
  OPS_INLINE static void prefetch(const RoiPoolBackward& problem, int k, const Roi& /*roi*/,
                                  const Tile& tile, const Lookahead<T>& ahead) {
    const int channels = tile.channels.size();
    if (problem.grid.height > ahead.max_rows() || channels >= tuning::kNarrowChannels) return;
    for (int i = 0; i < problem.grid.height; ++i) {
      for (int c = 0; c < channels; ++c) {
        ahead.fetch_pixel(*problem.argmax.at<int32_t>(k, tile.channels.begin + c, i), c);
      }
    }
  }

  template <typename Use>
  void with_adder(const RoiPoolBackward& problem, const Tile& tile, const HwcView<T>& sums,
                  const Use& use) {
    const PoolGrid grid = problem.grid;
    const View4d argmax = problem.argmax;
    const ArgmaxView first = {
        ChannelBlock<int32_t>{argmax, 0, tile.channels}.in_place<const int32_t>(), 0,
        tile.maps.width, tile.rows};
    const auto use_scalars = [&](auto channels) {
      use([=](int k, const Roi& /*roi*/, const HwcView<const T>& bins) {
        ArgmaxView view = first;
        view.argmax.data += k * argmax.stride_n;
        unpool_scalar(bins, view, grid.height, grid.width, channels, sums);
      });
    };
    // With a constant depth, as of a mask or a colour image, the loop over channels vanishes.
    const int depth = tile.channels.size();
    if (depth == 1) return use_scalars(std::integral_constant<int, 1>{});
    if (depth == 3) return use_scalars(std::integral_constant<int, 3>{});
    if (depth < tuning::kNarrowChannels) return use_scalars(depth);

    const bool vectors =
        kernels_.unpool_masked != nullptr && argmax.stride_c == 1 && sums.stride_c == 1;
    use([&](int k, const Roi& roi, const HwcView<const T>& bins) {
      ArgmaxView view = first;
      view.argmax.data += k * argmax.stride_n;
      // The next ROI is usually in this tile too. With all its channels, the hardware prefetches
      // it.
      if (k + 1 < argmax.count && depth < argmax.channels) view.prefetch_offset = argmax.stride_n;
      if (vectors &&
          variants::masked_scatter.choose(adds_densely(grid, footprint_of(grid, roi, tile.maps)))) {
        spans_.list(grid, roi, tile.maps);
        kernels_.unpool_masked(bins, view, spans_.rows(), spans_.columns(), depth, sums);
      } else {
        kernels_.unpool_block(bins, view, grid.height, grid.width, depth, sums);
      }
    });
  }

 private:
  // From the lowest to the highest of ROI k's argmax that is within a map of this area.
  static Span pixels_named(const View4d& argmax, int k, int area) {
    int32_t lowest = area;
    int32_t highest = -1;
    const auto include = [&](const int32_t* pixels, int64_t count, int64_t stride) {
      for (int64_t i = 0; i < count; ++i) {
        const int32_t pixel = pixels[i * stride];
        lowest = min(lowest, pixel < 0 ? area : pixel);
        highest = max(highest, pixel);
      }
    };
    if (is_channels_last(argmax)) {
      include(argmax.at<int32_t>(k), argmax.area() * argmax.channels, 1);
    } else {
      for (int i = 0; i < argmax.height; ++i) {
        for (int j = 0; j < argmax.width; ++j) {
          include(argmax.at<int32_t>(k, 0, i, j), argmax.channels, argmax.stride_c);
        }
      }
    }
    return {lowest, min(highest, area - 1) + 1};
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
