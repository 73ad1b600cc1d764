// ROIPool's backward pass, by gathering (see gather.cuh).
//
// The block takes a prefix sum of the bins that overlap its tile, and its warps share out the list
// of them. Lanes take a channel each. A warp adds its bins to a privatized copy of the tile in
// shared memory, free of bank conflicts, and the copies are then reduced in a fixed order. Bound by
// latency, as the copies limit occupancy.
#include "cuda/common/block.cuh"
#include "cuda/common/division.cuh"
#include "cuda/roi/backward/gather.cuh"

namespace detection_ops::cuda {
namespace {

// The copies take about 32 KiB.
template <typename T>
constexpr int kWarps = 16 / sizeof(Wide<T>);
template <typename T>
constexpr int kThreads = kWarps<T> * kWarpSize;

// A dummy pixel takes what belongs to other tiles, which is cheaper than a branch.
constexpr int kDummyPixel = kTilePixels;

// The bins of one ROI that overlap the tile.
struct alignas(16) BinRange {
  int roi;
  int first_row;
  Span columns;
};

struct Sources {
  View4d grad;
  View4d argmax;
  FastDivmod by_width;  // of the map, which turns an argmax into a row and a column
};

struct alignas(16) BinOffsets {
  int64_t grad;
  int64_t argmax;
};

template <typename T>
class Gather {
 public:
  using W = Wide<T>;

  struct Shared {
    W copies[kWarps<T>][kDummyPixel + 1][kWarpSize];
    BinOffsets lists[kWarps<T>][kWarpSize];
    BinRange ranges[kThreads<T>];
    int bins_before[kThreads<T> + 1];  // the exclusive prefix sum over `ranges`
    int warp_bins[kWarps<T>];

    // They take the place of the first copy, a pixel at a time.
    __device__ __forceinline__ TileSums<W, 1>& sums() {
      return reinterpret_cast<TileSums<W, 1>&>(copies[0]);
    }
  };

  __device__ __forceinline__ Gather(const Tile& tile, const PoolGrid& grid, const Sources& sources,
                                    Shared& shared)
      : tile_(tile), grid_(grid), sources_(sources), shared_(shared) {}

  template <typename Rois>
  __device__ __forceinline__ void fill_sums(const Rois& rois, Split split) const {
    for (auto& pixel : shared_.copies[warp_id()]) pixel[lane_id()] = 0;
    // An ROI for each thread, or as many as leave their bins countable by an int.
    const int slots = min((1 << 30) / (grid_.height * grid_.width), kThreads<T>);
    const int slot = threadIdx.x < slots ? threadIdx.x : kRoisPerScan;
    for_each_overlapping_roi<kWarps<T>>(tile_, rois, split, slot, slots, [&](int k) {
      find_bin_ranges(rois, k);
      const int total = shared_.bins_before[kThreads<T>];
      for (int listed = warp_id() * kWarpSize; listed < total; listed += kThreads<T>) {
        list_bin(min(listed + lane_id(), total - 1));
        add_list(total - listed);
      }
    });
    __syncthreads();
    for (int pixel = warp_id(); pixel < kTilePixels; pixel += kWarps<T>) {
      W sum = 0;
      for (const auto& copy : shared_.copies) sum += copy[pixel][lane_id()];
      __syncwarp();
      shared_.sums().at(pixel, lane_id()) = {sum};
    }
    __syncthreads();
  }

 private:
  // Each thread brings an ROI, or none.
  template <typename Rois>
  __device__ __forceinline__ void find_bin_ranges(const Rois& rois, int k) const {
    BinRange range = {k};
    int bins = 0;
    if (k != kNoRoi) {
      const Roi roi = rois[k];
      const Span rows = grid_.rows(roi, tile_.maps.height).bins_overlapping(tile_.rows);
      range.first_row = rows.begin;
      range.columns = grid_.columns(roi, tile_.maps.width).bins_overlapping(tile_.columns);
      bins = rows.size() * range.columns.size();
    }
    // Its barrier also ends the use of the previous ranges.
    const int inclusive = block_inclusive_sum(bins, shared_.warp_bins);
    shared_.ranges[threadIdx.x] = range;
    shared_.bins_before[threadIdx.x + 1] = inclusive;
    if (threadIdx.x == 0) shared_.bins_before[0] = 0;
    __syncthreads();
  }

  // Each lane lists one bin, by a binary search for its `index` in the prefix sum.
  __device__ __forceinline__ void list_bin(int index) const {
    int slot = 0;
#pragma unroll
    for (int step = kThreads<T> / 2; step > 0; step /= 2) {
      if (shared_.bins_before[slot + step] <= index) slot += step;
    }
    const auto [k, first_row, columns] = shared_.ranges[slot];
    const unsigned within = index - shared_.bins_before[slot];
    const int row = first_row + within / columns.size();
    const int column = columns.begin + within % columns.size();
    const View4d& grad = sources_.grad;
    const View4d& argmax = sources_.argmax;
    prefetch(grad.at<T>(k, tile_.first_channel, row, column));
    prefetch(argmax.at<int32_t>(k, tile_.first_channel, row, column));
    __syncwarp();
    shared_.lists[warp_id()][lane_id()] = {grad.offset(k, 0, row, column),
                                           argmax.offset(k, 0, row, column)};
    __syncwarp();
  }

  // All the list's loads are in flight together.
  __device__ __forceinline__ void add_list(int count) const {
    // Lanes past the last channel repeat it. Their sums are not stored.
    const int channel = min(tile_.first_channel + lane_id(), sources_.grad.channels - 1);
    const T* values = opaque(sources_.grad.at<T>(0, channel));
    const int32_t* winners = opaque(sources_.argmax.at<int32_t>(0, channel));
    T value[kWarpSize];
    int32_t winner[kWarpSize];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      const BinOffsets bin = shared_.lists[warp_id()][i];
      value[i] = load_if<1>(true, values + bin.grad).at[0];
      winner[i] = __ldg(winners + bin.argmax);
    }
    const auto corner =
        static_cast<unsigned>(tile_.rows.begin * tile_.maps.width + tile_.columns.begin);
    W* own = &shared_.copies[warp_id()][0][lane_id()];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      // An argmax before the tile's corner, or none, wraps round to a pixel past the map's end.
      const unsigned past_corner = min(static_cast<unsigned>(winner[i]) - corner, INT32_MAX);
      const auto [y, x] = sources_.by_width.divmod(static_cast<int>(past_corner));
      const bool here = (i < count) & (y < tile_.rows.size()) & (x < tile_.columns.size());
      own[(here ? y * kTileSide + x : kDummyPixel) * kWarpSize] += widen(value[i]);
    }
  }

  const Tile& tile_;
  const PoolGrid& grid_;
  const Sources& sources_;
  Shared& shared_;
};

template <typename T, typename Rois>
__global__ void __launch_bounds__(kThreads<T>, tuning::kPoolBackwardMinBlocksPerSm)
    pool_backward_kernel(const __grid_constant__ Schedule schedule,
                         const __grid_constant__ Rois rois, const __grid_constant__ PoolGrid grid,
                         const __grid_constant__ Sources sources) {
  __shared__ typename Gather<T>::Shared shared;
  gather_tile<T, kWarps<T>>(schedule, shared.sums(), [&](const Tile& tile, Split split) {
    Gather<T>(tile, grid, sources, shared).fill_sums(rois, split);
  });
}

template <typename T>
void gather(const RoiPoolBackward& problem, const Sources& sources, Context& context) {
  with_schedule<1>(problem, context, [&](const Schedule& schedule, auto rois) {
    launch(pool_backward_kernel<T, decltype(rois)>, context, {schedule.blocks(), 1, kThreads<T>},
           schedule, rois, problem.grid, sources);
  });
}

}  // namespace

void solve(const RoiPoolBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  const View4d grad = transpose_pooled(problem, tuning::kPoolTransposeMinElements, context);
  const Sources sources = {grad, problem.argmax, FastDivmod(problem.features.maps[0].width)};
  visit_floating(problem.dtype,
                 [&](auto value) { gather<decltype(value)>(problem, sources, context); });
}

}  // namespace detection_ops::cuda
