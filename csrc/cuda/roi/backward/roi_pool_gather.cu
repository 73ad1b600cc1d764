// ROIPool's backward pass, by gathering (see schedule.cuh).
//
// The block takes a prefix sum of the bins that overlap its tile, and its warps share out the list
// of them. A warp adds its bins to a privatized copy of the tile in shared memory, and the copies
// are then reduced in a fixed order. Bound by latency, as the copies limit occupancy, or with an
// NCHW gradient by L1, through which that is read in place.
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/roi_pool.cuh"
#include "cuda/roi/backward/tile_sums.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

// The copies take about 32 KiB.
template <typename T>
constexpr int kWarps = 16 / sizeof(Wide<T>);
template <typename T>
constexpr int kThreads = kWarps<T> * kWarpSize;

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

// A slab has kChannels, and a lane takes one. So a warp adds 32 / kChannels bins at a time.
template <typename T, int kChannels>
class Gather {
 public:
  using W = Wide<T>;
  static constexpr int kPixels = kTileVectors / kChannels;
  // A dummy pixel takes what belongs to other tiles, which is cheaper than a branch.
  static constexpr int kDummyPixel = kPixels;

  // About square, but a row of NCHW must fill a sector.
  static constexpr int kColumns = kChannels == 1   ? 64
                                  : kChannels == 4 ? 32
                                                   : max(kSectorBytes / int{sizeof(T)}, 8);
  // Longer for few channels, to keep loads in flight.
  static constexpr int kListBins = kChannels == kWarpSize ? kWarpSize : 4 * kWarpSize;
  using Sums = TileSums<T, 1, kChannels, kColumns, kThreads<T>>;

  struct Shared {
    struct alignas(16) Copy {
      W at[kDummyPixel + 1][kChannels];
    } copies[kWarps<T>];
    BinOffsets lists[kWarps<T>][kListBins];
    BinRange ranges[kThreads<T>];
    int rois[kThreads<T>];
    int bins_before[kThreads<T> + 1];  // the exclusive prefix sum over `ranges`
    int warp_bins[kWarps<T>];
  };

  __device__ __forceinline__ Gather(const Schedule& schedule, const Task& task,
                                    const PoolGrid& grid, const Sources& sources, Shared& shared)
      : schedule_(schedule), task_(task), grid_(grid), sources_(sources), shared_(shared) {}

  __device__ __forceinline__ void run() const {
    RoiSearch<kWarps<T>> search(schedule_.rois, task_.tile, task_.candidates);
    // An ROI for each thread, or as many as leave their bins countable by an int.
    const int room = min((1 << 30) / (grid_.height * grid_.width), kThreads<T>);
    int copies = 0;  // in use
    while (const int rois = search.next(room, shared_.rois, [](int /*k*/) { return true; })) {
      __syncthreads();
      const int bins = find_bin_ranges(rois);
      if (warp_id() >= copies && warp_id() * kListBins < bins) clear_copy();
      copies = clamp(ceil_div(bins, kListBins), copies, kWarps<T>);
      for (int listed = warp_id() * kListBins; listed < bins; listed += kWarps<T> * kListBins) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kListBins; i += kWarpSize) {
          if (i > 0 && listed + i >= bins) break;
          shared_.lists[warp_id()][i + lane_id()] = find_bin(min(listed + i + lane_id(), bins - 1));
        }
        __syncwarp();
        add_list(bins - listed);
      }
    }
    // The sums take the place of the first copy.
    const Sums sums(reinterpret_cast<Vec<W, 1>*>(shared_.copies), schedule_, task_);
    if (copies > 0) reduce_copies(copies, sums);
    sums.finish(copies > 0);
  }

 private:
  __device__ __forceinline__ int first_channel() const { return task_.slab * kChannels; }
  __device__ __forceinline__ int channels() const {
    return min(sources_.grad.channels - first_channel(), kChannels);
  }

  __device__ __forceinline__ void clear_copy() const {
    auto* words = reinterpret_cast<uint4*>(&shared_.copies[warp_id()]);
#pragma unroll
    for (int i = 0; i < kTileVectors * sizeof(W) / sizeof(uint4); i += kWarpSize)
      words[i + lane_id()] = {};
  }

  // A thread for each ROI. Returns the number of bins.
  __device__ __forceinline__ int find_bin_ranges(int rois) const {
    const Tile& tile = task_.tile;
    BinRange range = {};
    int bins = 0;
    if (threadIdx.x < rois) {
      const int k = shared_.rois[threadIdx.x];
      const Span rows = schedule_.rois.axis(grid_, k, true, tile.maps).bins_overlapping(tile.rows);
      range = {k, rows.begin,
               schedule_.rois.axis(grid_, k, false, tile.maps).bins_overlapping(tile.columns)};
      bins = rows.size() * range.columns.size();
    }
    shared_.ranges[threadIdx.x] = range;
    shared_.bins_before[threadIdx.x + 1] = block_inclusive_sum(bins, shared_.warp_bins);
    if (threadIdx.x == 0) shared_.bins_before[0] = 0;
    __syncthreads();
    return shared_.bins_before[kThreads<T>];
  }

  // By a binary search for its `index` in the prefix sum.
  __device__ __forceinline__ BinOffsets find_bin(int index) const {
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
    if (kChannels == kWarpSize && grad.stride_c == 1) {
      prefetch(grad.at<T>(k, first_channel(), row, column));
      prefetch(argmax.at<int32_t>(k, first_channel(), row, column));
    }
    return {grad.offset(k, first_channel(), row, column),
            argmax.offset(k, first_channel(), row, column)};
  }

  // All the list's loads are in flight together.
  __device__ __forceinline__ void add_list(int count) const {
    constexpr int kBinsAtOnce = kWarpSize / kChannels;
    constexpr int kSteps = kListBins / kBinsAtOnce;
    const auto is_listed = [&](int step) { return step < kChannels || step * kBinsAtOnce < count; };
    const int first_bin = lane_id() / kChannels;
    const int lane = lane_id() % kChannels;
    // Lanes past the last channel repeat it. Their sums are not written.
    const int channel = min(lane, channels() - 1);
    const T* grad = opaque(sources_.grad.at<T>(0, channel));
    const int32_t* argmax = opaque(sources_.argmax.at<int32_t>(0, channel));
    T values[kSteps];
    int32_t winners[kSteps];
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (!is_listed(i)) continue;
      const BinOffsets bin = shared_.lists[warp_id()][first_bin + i * kBinsAtOnce];
      values[i] = load_if<1>(true, grad + bin.grad).at[0];
      winners[i] = __ldg(argmax + bin.argmax);
    }
    const Tile tile = task_.tile;  // in registers, as the sums could alias it
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (!is_listed(i)) continue;
      add(pixel_of(tile, winners[i], first_bin + i * kBinsAtOnce < count), lane, widen(values[i]));
    }
  }

  __device__ __forceinline__ int pixel_of(const Tile& tile, int32_t winner, bool listed) const {
    const auto corner =
        static_cast<unsigned>(tile.rows.begin * tile.maps.width + tile.columns.begin);
    // An argmax before the tile's corner, or none, wraps round to a pixel past the map's end.
    const unsigned past_corner = min(static_cast<unsigned>(winner) - corner, INT32_MAX);
    const auto [y, x] = sources_.by_width.divmod(static_cast<int>(past_corner));
    const bool here = listed & (y < tile.rows.size()) & (x < tile.columns.size());
    return here ? y * kColumns + x : kDummyPixel;
  }

  // Warp-collective. Of the lanes that add to one sum, the lowest adds the total.
  __device__ __forceinline__ void add(int pixel, int channel, W value) const {
    W& sum = shared_.copies[warp_id()].at[pixel][channel];
    if constexpr (kChannels == kWarpSize) {
      sum += value;
    } else {
      const unsigned alike = __match_any_sync(kFullMask, pixel * kChannels + channel);
      const unsigned peers = pixel != kDummyPixel ? alike : 0;
      const W total = sum_over_peers(peers, value);
      if (lane_id() == lowest_bit(peers)) sum += total;
      __syncwarp();
    }
  }

  __device__ __forceinline__ void reduce_copies(int copies, const Sums& sums) const {
    __syncthreads();
    W totals[kTileVectors / kThreads<T>] = {};
#pragma unroll 1
    for (int copy = 0; copy < copies; ++copy) {
      sums.for_each(
          [&](int i, int pixel, int lane) { totals[i] += shared_.copies[copy].at[pixel][lane]; });
    }
    __syncwarp();
    sums.for_each([&](int i, int pixel, int lane) { sums.at(pixel, lane) = {totals[i]}; });
    __syncthreads();
  }

  const Schedule& schedule_;
  const Task& task_;
  const PoolGrid& grid_;
  const Sources& sources_;
  Shared& shared_;
};

template <typename T, int kChannels>
__global__ void __launch_bounds__(kThreads<T>, tuning::kPoolBackwardMinBlocksPerSm)
    pool_backward_kernel(const __grid_constant__ Schedule schedule,
                         const __grid_constant__ PoolGrid grid,
                         const __grid_constant__ Sources sources) {
  using Block = Gather<T, kChannels>;
  __shared__ typename Block::Shared shared;
  schedule.for_each_task(
      [&](const Task& task) { Block(schedule, task, grid, sources, shared).run(); });
}

template <typename T, int kChannels>
void gather(const RoiPoolBackward& problem, Context& context) {
  const TileShape shape = Gather<T, kChannels>::Sums::shape();
  const Schedule schedule =
      make_schedule(problem, problem.grid, shape, /*may_transpose=*/false, context);
  const Sources sources = {problem.pooled, problem.argmax,
                           FastDivmod(problem.features.maps[0].width)};
  launch(pool_backward_kernel<T, kChannels>, context, {schedule.blocks(), 1, kThreads<T>}, schedule,
         problem.grid, sources);
}

}  // namespace

void gather_maxima(const RoiPoolBackward& problem, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const View4d& grad = problem.pooled;
    // Bins that share a pixel take turns in a narrow kernel, and each slab lists them again.
    const bool dense =
        grad.count * grad.area() / tuning::kPoolDenseBinsPerPixel >= count_pixels(problem.features);
    if (variants::narrow.choose(grad.channels <= (dense ? 4 : tuning::kPoolNarrowMaxChannels))) {
      return grad.channels == 1 ? gather<T, 1>(problem, context) : gather<T, 4>(problem, context);
    }
    gather<T, kWarpSize>(problem, context);
  });
}

}  // namespace detection_ops::cuda
