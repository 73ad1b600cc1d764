// ROIPool's backward pass, by gathering (see backward.cuh).
//
// The block counts the bins of its ROIs that meet the tile, and its warps take turns at a list of
// them. Lanes take a channel each. A warp adds its bins to its own copy of the tile in shared
// memory, in which a lane has a bank to itself, and the copies are then added in a fixed order.
// Bound by latency, as the copies leave room for few warps.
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

// A spare pixel takes what belongs to other tiles, which is cheaper than a branch.
constexpr int kElsewhere = kTilePixels;

// The bins of one ROI that meet the tile.
struct alignas(16) Meeting {
  int roi;
  int first_row;
  Span columns;
};

struct Sources {
  Maps grad;
  Maps argmax;
  Divisor by_width;  // of the map, which turns an argmax into a row and a column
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
    W copies[kWarps<T>][kElsewhere + 1][kWarpSize];
    BinOffsets lists[kWarps<T>][kWarpSize];
    Meeting meetings[kThreads<T>];
    int bins_before[kThreads<T> + 1];  // in the earlier meetings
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
  __device__ __forceinline__ void fill_sums(const Rois& rois, Share share) const {
    for (auto& pixel : shared_.copies[warp_index()]) pixel[lane_index()] = 0;
    // An ROI for each thread, or as many as leave their bins countable by an int.
    const int seats = lesser((1 << 30) / (grid_.height * grid_.width), kThreads<T>);
    const int seat = threadIdx.x < seats ? threadIdx.x : kRoisPerScan;
    for_each_roi_reaching<kWarps<T>>(tile_, rois, share, seat, seats, [&](int k) {
      find_meetings(rois, k);
      const int total = shared_.bins_before[kThreads<T>];
      for (int listed = warp_index() * kWarpSize; listed < total; listed += kThreads<T>) {
        list_bin(lesser(listed + lane_index(), total - 1));
        add_list(total - listed);
      }
    });
    __syncthreads();
    for (int pixel = warp_index(); pixel < kTilePixels; pixel += kWarps<T>) {
      W sum = 0;
      for (const auto& copy : shared_.copies) sum += copy[pixel][lane_index()];
      __syncwarp();
      shared_.sums().at(pixel, lane_index()) = {sum};
    }
    __syncthreads();
  }

 private:
  // Each thread brings an ROI, or none.
  template <typename Rois>
  __device__ __forceinline__ void find_meetings(const Rois& rois, int k) const {
    Meeting meeting = {k};
    int bins = 0;
    if (k != kNoRoi) {
      const Roi roi = rois[k];
      const Span rows = grid_.rows(roi, tile_.maps.height).bins_reaching(tile_.rows);
      meeting.first_row = rows.begin;
      meeting.columns = grid_.columns(roi, tile_.maps.width).bins_reaching(tile_.columns);
      bins = rows.size() * meeting.columns.size();
    }
    // Its barrier also ends the use of the last meetings.
    const int through = sum_through_thread(bins, shared_.warp_bins);
    shared_.meetings[threadIdx.x] = meeting;
    shared_.bins_before[threadIdx.x + 1] = through;
    if (threadIdx.x == 0) shared_.bins_before[0] = 0;
    __syncthreads();
  }

  // Each lane lists one bin, by its `index` among those of all the meetings.
  __device__ __forceinline__ void list_bin(int index) const {
    int seat = 0;
#pragma unroll
    for (int step = kThreads<T> / 2; step > 0; step /= 2) {
      if (shared_.bins_before[seat + step] <= index) seat += step;
    }
    const auto [k, first_row, columns] = shared_.meetings[seat];
    const unsigned within = index - shared_.bins_before[seat];
    const int row = first_row + within / columns.size();
    const int column = columns.begin + within % columns.size();
    const Maps& grad = sources_.grad;
    const Maps& argmax = sources_.argmax;
    prefetch(grad.at<T>(k, tile_.first_channel, row, column));
    prefetch(argmax.at<int32_t>(k, tile_.first_channel, row, column));
    __syncwarp();
    shared_.lists[warp_index()][lane_index()] = {grad.offset(k, 0, row, column),
                                                 argmax.offset(k, 0, row, column)};
    __syncwarp();
  }

  // All the list's loads are in flight together.
  __device__ __forceinline__ void add_list(int count) const {
    // Lanes past the last channel repeat it. Their sums are not stored.
    const int channel = lesser(tile_.first_channel + lane_index(), sources_.grad.channels - 1);
    const T* values = opaque(sources_.grad.at<T>(0, channel));
    const int32_t* winners = opaque(sources_.argmax.at<int32_t>(0, channel));
    T value[kWarpSize];
    int32_t winner[kWarpSize];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      const BinOffsets bin = shared_.lists[warp_index()][i];
      value[i] = load_if<1>(true, values + bin.grad).at[0];
      winner[i] = __ldg(winners + bin.argmax);
    }
    const auto corner =
        static_cast<unsigned>(tile_.rows.begin * tile_.maps.width + tile_.columns.begin);
    W* own = &shared_.copies[warp_index()][0][lane_index()];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      // A winner before the tile's corner, or none, wraps round to a pixel past the map's end.
      const unsigned past_corner = lesser(static_cast<unsigned>(winner[i]) - corner, INT32_MAX);
      const auto [y, x] = sources_.by_width.divide(static_cast<int>(past_corner));
      const bool here = (i < count) & (y < tile_.rows.size()) & (x < tile_.columns.size());
      own[(here ? y * kTileSide + x : kElsewhere) * kWarpSize] += widen(value[i]);
    }
  }

  const Tile& tile_;
  const PoolGrid& grid_;
  const Sources& sources_;
  Shared& shared_;
};

template <typename T, typename Rois>
__global__ void __launch_bounds__(kThreads<T>, tuning::kPoolBackwardResidentBlocks)
    pool_backward_kernel(const __grid_constant__ Schedule schedule,
                         const __grid_constant__ Rois rois, const __grid_constant__ PoolGrid grid,
                         const __grid_constant__ Sources sources) {
  __shared__ typename Gather<T>::Shared shared;
  gather_tile<T, kWarps<T>>(schedule, shared.sums(), [&](const Tile& tile, Share share) {
    Gather<T>(tile, grid, sources, shared).fill_sums(rois, share);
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
  const Maps grad = transpose_pooled(problem, tuning::kPoolTransposeFrom, context);
  const Sources sources = {grad, problem.argmax, Divisor(problem.features.maps[0].width)};
  visit_floating(problem.dtype,
                 [&](auto value) { gather<decltype(value)>(problem, sources, context); });
}

}  // namespace detection_ops::cuda
