// ROIPool's backward pass, by gathering (see backward.cuh).
//
// Lanes take a channel each. A warp lists the bins of its own ROIs that meet the tile, and adds
// each to its own copy of the tile in shared memory, in which a lane has a bank to itself. The
// copies are then added in a fixed order. Bound by latency, as the copies leave room for few warps.
#include "cuda/backward.cuh"

namespace detection_ops::cuda {
namespace {

// The copies take about 32 KiB.
template <typename T>
constexpr int kWarps = 16 / sizeof(Wide<T>);

// A spare pixel takes what belongs to other tiles, which is cheaper than a branch.
constexpr int kElsewhere = kTilePixels;

// The bins of one ROI that meet the tile, and their place among those of the warp's ROIs.
struct Meeting {
  int roi;
  int first_row;
  Span columns;
  int bins_before;
};

struct alignas(16) BinOffsets {
  int64_t grad;
  int64_t argmax;
};

template <typename T>
__global__ void __launch_bounds__(kWarps<T>* kWarpSize)
    pool_backward_kernel(const __grid_constant__ TileGrid tiles, DecodedRois rois, PoolGrid grid,
                         Divisor by_width, Maps grad, Maps argmax) {
  using W = Wide<T>;
  constexpr int kLoads = tuning::kPoolBackwardLoads;
  static_assert(kWarpSize % kLoads == 0, "the list of bins is read in whole batches");
  __shared__ W copies[kWarps<T>][kElsewhere + 1][kWarpSize];
  __shared__ BinOffsets lists[kWarps<T>][kWarpSize];
  const Tile tile = tiles.tile_of_block();
  if (tile.unreached) return write_zeros<T, kWarps<T>, 1>(tile);
  auto& list = lists[warp_index()];
  W* own = &copies[warp_index()][0][lane_index()];
  for (int pixel = 0; pixel <= kElsewhere; ++pixel) own[pixel * kWarpSize] = 0;
  // Lanes past the last channel repeat it. Their sums are not stored.
  const int channel = lesser(tile.first_channel + lane_index(), grad.channels - 1);

  const T* values = opaque(grad.at<T>(0, channel));
  const int32_t* winners = opaque(argmax.at<int32_t>(0, channel));
  const auto corner = static_cast<unsigned>(tile.rows.begin * tile.maps.width + tile.columns.begin);

  // A warp takes an ROI for each lane, or as many as leave their bins countable by an int.
  const int lanes = clamped((1 << 30) / (grid.height * grid.width), 1, kWarpSize);
  const int seat = lane_index() < lanes ? lane_index() * kWarps<T> + warp_index() : kRoisPerScan;
  for_each_roi_reaching<kWarps<T>>(tile, rois, seat, lanes * kWarps<T>, [&](int own_roi) {
    Meeting meeting = {own_roi};
    int own_count = 0;
    if (own_roi != kNoRoi) {
      const Roi roi = rois.rois[own_roi];
      const Span rows = grid.rows(roi, tile.maps.height).bins_reaching(tile.rows);
      meeting.first_row = rows.begin;
      meeting.columns = grid.columns(roi, tile.maps.width).bins_reaching(tile.columns);
      own_count = rows.size() * meeting.columns.size();
    }
    const int through = sum_through_lane(own_count);
    const int total = from_lane(through, kWarpSize - 1);
    meeting.bins_before = through - own_count;

    for (int listed = 0; listed < total; listed += kWarpSize) {
      const int index = lesser(listed + lane_index(), total - 1);
      const auto [k, first_row, columns, before] = from_lane(meeting, lane_passing(through, index));
      const unsigned within = index - before;
      const int row = first_row + within / columns.size();
      const int column = columns.begin + within % columns.size();
      prefetch(grad.at<T>(k, tile.first_channel, row, column));
      prefetch(argmax.at<int32_t>(k, tile.first_channel, row, column));
      __syncwarp();
      list[lane_index()] = {grad.offset(k, 0, row, column), argmax.offset(k, 0, row, column)};
      __syncwarp();

      const int count = lesser(total - listed, kWarpSize);
      for (int done = 0; done < count; done += kLoads) {
        T value[kLoads];
        int32_t winner[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const BinOffsets bin = list[done + i];
          value[i] = load_if<1>(true, values + bin.grad).at[0];
          winner[i] = __ldg(winners + bin.argmax);
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          // A winner before the tile's corner, or none, wraps round to a pixel past the map's end.
          const unsigned past_corner = lesser(static_cast<unsigned>(winner[i]) - corner, INT32_MAX);
          const auto [y, x] = by_width.divide(static_cast<int>(past_corner));
          const bool here = (done + i < count) & (y < tile.rows.size()) & (x < tile.columns.size());
          own[(here ? y * kTileSide + x : kElsewhere) * kWarpSize] += widen(value[i]);
        }
      }
    }
  });

  // The sums take the place of the first copy, a pixel at a time.
  auto& sums = reinterpret_cast<TileSums<W, 1>&>(copies[0]);
  __syncthreads();
  for (int pixel = warp_index(); pixel < kTilePixels; pixel += kWarps<T>) {
    W sum = 0;
    for (const auto& copy : copies) sum += copy[pixel][lane_index()];
    __syncwarp();
    sums.at(pixel, lane_index()) = {sum};
  }
  __syncthreads();
  write_tile<T, kWarps<T>>(tile, [&](int pixel, int lane) { return sums.at(pixel, lane); });
}

}  // namespace

void solve(const RoiPoolBackward& problem, Context& context) {
  const Maps grad = transpose_pooled(problem, context);
  const DecodedRois rois = decode_rois(problem, problem.grid, context);
  TileGrid tiles(problem.features, kWarpSize);
  tiles.start_with_crowds(rois, grad.area(), context);
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    launch(pool_backward_kernel<T>, context, {tiles.blocks(), 1, kWarps<T> * kWarpSize}, tiles,
           rois, problem.grid, Divisor(problem.features.maps[0].width), grad, problem.argmax);
  });
}

}  // namespace detection_ops::cuda
