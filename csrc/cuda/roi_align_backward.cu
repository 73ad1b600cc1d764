// ROIAlign's backward pass, by gathering (see backward.cuh).
//
// Each warp owns a row of the tile and keeps its sums in registers, with lanes across channels.
// The warps take an ROI each and lay out its weights on the tile, and then all of them apply all
// of those. Bound by latency: registers allow few warps, and a crowded tile is one long chain.
#include "cuda/backward.cuh"
#include "cuda/transpose.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = kTileSide;
// Bins per axis that a warp lays out at once: half its lanes take rows, and half take columns.
constexpr int kWindow = kWarpSize / 2;

// What one window of an ROI's bins adds to the tile.
template <typename W>
struct Stamp {
  Vec<W, kTileSide> weights[2 * kWindow];  // of each row of bins, then of each column
  unsigned bin_rows[kTileSide];            // for each row of pixels, the rows of bins that reach it
  Span bin_columns;                        // the columns of bins that reach the tile
  int64_t first_bin;                       // the offset of the window in the gradient
};

// Fills in `stamp` with the whole warp. Returns whether ROI `k` has more windows after this one.
template <typename W>
__device__ __forceinline__ bool lay_out(Stamp<W>& stamp, const Tile& tile, const AlignGrid& grid,
                                        const Maps& grad, const Roi* rois, int k, int window) {
  const int lane = lane_index();
  if (k == kNoRoi) {
    if (lane < kTileSide) stamp.bin_rows[lane] = 0;
    return false;
  }
  const bool vertical = lane < kWindow;
  const Span pixels = vertical ? tile.rows : tile.columns;
  const AlignAxis axis =
      grid.axis(vertical, rois[k], vertical ? tile.maps.height : tile.maps.width);
  Span bins = {0, vertical ? grid.height : grid.width};
  int windows = 1;
  if (grid.height > kWindow || grid.width > kWindow) {
    bins = axis.bins_reaching(pixels);
    const int along_axis = greater(ceil_div(bins.size(), kWindow), 1);
    const int across = __shfl_sync(kWholeWarp, along_axis, kWindow);
    windows = across * __shfl_sync(kWholeWarp, along_axis, 0);
    bins.begin += (vertical ? window / across : window % across) * kWindow;
  }

  stamp.weights[lane] = {};
  unsigned reached = 0;
  if (const int bin = bins.begin + lane % kWindow; bin < bins.end) {
    axis.for_each_tap<W>(bin, [&](int pixel, W weight) {
      if (pixel < pixels.begin || pixel >= pixels.end) return;
      stamp.weights[lane].at[pixel - pixels.begin] = weight;
      reached |= 1U << (pixel - pixels.begin);
    });
  }
  const unsigned columns = lanes_where(reached != 0) >> kWindow;
#pragma unroll
  for (int y = 0; y < kTileSide; ++y) {
    const unsigned rows = lanes_where(vertical && (reached >> y & 1) != 0);
    if (lane == y) stamp.bin_rows[y] = columns != 0 ? rows : 0;
  }
  const int first_column = __shfl_sync(kWholeWarp, bins.begin, kWindow);
  if (lane == 0) {
    stamp.bin_columns = {first_bit(columns), kWarpSize - __clz(static_cast<int>(columns))};
    stamp.first_bin = grad.offset(k, 0, bins.begin, first_column);
  }
  return window + 1 < windows;
}

// Adds a stamp to this warp's row. `channels` is where this lane's channels start in the gradient.
template <typename T, int kWidth>
__device__ __forceinline__ void apply(const Stamp<Wide<T>>& stamp, const Maps& grad,
                                      const T* channels, Vec<Wide<T>, kWidth> (&sums)[kTileSide]) {
  using W = Wide<T>;
  constexpr int kColumns = tuning::kAlignBackwardColumns;
  constexpr int kRows = tuning::kAlignBackwardRows;
  const unsigned bin_rows = stamp.bin_rows[warp_index()];
  const Span columns = stamp.bin_columns;
  const Channels<T, kWidth> bins(channels + stamp.first_bin, grad);
#pragma unroll 1
  for (int first = columns.begin; first < columns.end; first += kColumns) {
    Vec<W, kWidth> blended[kColumns] = {};
#pragma unroll 1
    for (unsigned left = bin_rows; left != 0;) {
      Vec<T, kWidth> values[kRows][kColumns];
      W weights[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r, left &= left - 1) {
        const int row = first_bit(left);
        weights[r] = left != 0 ? stamp.weights[row].at[warp_index()] : 0;
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          values[r][i] = bins.read_if(left != 0 && first + i < columns.end, row, first + i);
        }
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) add_scaled(blended[i], weights[r], values[r][i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      if (first + i >= columns.end) break;
      const Vec<W, kTileSide> weights = stamp.weights[kWindow + first + i];
#pragma unroll
      for (int x = 0; x < kTileSide; ++x) {
        // Without the test, an infinite gradient would spread to pixels that its bin never read.
        if (weights.at[x] != 0) add_scaled(sums[x], weights.at[x], blended[i]);
      }
    }
  }
}

// Asks for the bins that `apply` is about to read, so that their misses overlap.
template <typename T, int kWidth>
__device__ __forceinline__ void prefetch_bins(const Stamp<Wide<T>>& stamp, const Maps& grad,
                                              int first_channel) {
  constexpr int kLineChannels = 128 / sizeof(T);
  constexpr int kLines = ceil_div(kWarpSize * kWidth, kLineChannels);
  __syncwarp();
  unsigned bin_rows = 0;
#pragma unroll
  for (const unsigned of_row : stamp.bin_rows) bin_rows |= of_row;
  const int channel =
      lesser(first_channel + lane_index() % kLines * kLineChannels, grad.channels - 1);
  for (; bin_rows != 0; bin_rows &= bin_rows - 1) {
    for (int column = stamp.bin_columns.begin + lane_index() / kLines;
         column < stamp.bin_columns.end; column += kWarpSize / kLines) {
      prefetch(grad.at<T>(0, channel, first_bit(bin_rows), column) + stamp.first_bin);
    }
  }
}

template <typename T, int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpSize, tuning::kAlignBackwardResidentBlocks)
    align_backward_kernel(const __grid_constant__ TileGrid tiles, DeviceRois rois, AlignGrid grid,
                          Maps grad) {
  // With two sets, a warp lays out its next stamp while others still apply the last ones.
  constexpr int kSets = sizeof(Wide<T>) == sizeof(float) ? 2 : 1;
  __shared__ Stamp<Wide<T>> sets[kSets][kWarps];
  int set = 0;
  const Tile tile = tiles.tile_of_block();
  const int channel = tile.first_channel + lane_index() * kWidth;
  // Lanes past the last channel repeat it. Their sums are not stored.
  const T* channels = grad.at<T>(0, lesser(channel, grad.channels - kWidth));
  Vec<Wide<T>, kWidth> sums[kTileSide] = {};

  for_each_roi_reaching<kWarps>(tile, rois, [&](int k) {
    bool more = true;
    for (int window = 0; more; ++window) {
      auto& stamps = sets[set];
      set = (set + 1) % kSets;
      if (!lay_out(stamps[warp_index()], tile, grid, grad, rois.rois, k, window)) k = kNoRoi;
      prefetch_bins<T, kWidth>(stamps[warp_index()], grad, tile.first_channel);
      more = __syncthreads_or(k != kNoRoi);
      unsigned mine =
          lanes_where(lane_index() < kWarps && stamps[lane_index()].bin_rows[warp_index()] != 0);
      for (; mine != 0; mine &= mine - 1) apply(stamps[first_bit(mine)], grad, channels, sums);
      if (kSets == 1) __syncthreads();
    }
  });
  const int y = tile.rows.begin + warp_index();
  if (y < tile.rows.end) store_row<T, kWarps>(tile, y, sums);
}

template <typename T, int kWidth>
void gather(const RoiAlignBackward& problem, const DeviceRois& rois, const Maps& grad,
            Context& context) {
  const TileGrid tiles(problem.features, kWarpSize * kWidth);
  launch(align_backward_kernel<T, kWidth>, context, {tiles.blocks(), 1, kWarps * kWarpSize}, tiles,
         rois, problem.grid, grad);
}

}  // namespace

void solve(const RoiAlignBackward& problem, Context& context) {
  const Maps grad = transpose_pooled(problem.pooled, problem.dtype, context);
  const DeviceRois rois = decode_rois(problem, problem.grid, RoiDetail::kPlanes, context);
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    constexpr int kFullWidth = 16 / sizeof(Wide<T>);
    if (holds_vectors<T>(grad, kFullWidth)) {
      return gather<T, kFullWidth>(problem, rois, grad, context);
    }
    gather<T, 1>(problem, rois, grad, context);
  });
}

}  // namespace detection_ops::cuda
