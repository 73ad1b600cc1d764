// ROIAlign's backward pass, by gathering (see backward.cuh).
//
// A block takes its tile's ROIs several at a time, in two steps:
//
//   lay out  a thread for each row and each column of bins finds its weights on the tile
//   gather   a warp takes a quad of 2 x 2 pixels. Its lanes list the quad's bins, one each, and all
//            then walk that list with their own channels, so that loads overlap across ROIs
//
// Bound by latency, and in a crowd by the longest list.
#include "cuda/backward.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = tuning::kAlignBackwardWarps;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kQuadsPerSide = kTileSide / 2;

// The bins of one axis that are laid out together. An ROI's seat is a window for each axis.
struct Window {
  int roi;
  int first_bin;
  uint16_t reaching[kQuadsPerSide];  // for each pair of pixels, a bit for each bin
};

// A window has 2^window_bits bins, and as many threads. So a seat fits in a warp, and a warp has a
// lane for each seat.
int window_bits(const AlignGrid& grid) {
  return clamped(ceil_log2(greater(grid.height, grid.width)), ceil_log2(kWarps / 2), 4);
}

// From the lowest set bit to the highest.
__device__ __forceinline__ int extent_of(unsigned bits) {
  return bits != 0 ? last_bit(bits) - first_bit(bits) + 1 : 0;
}

template <typename T, int kWidth>
class Gather {
 public:
  using W = Wide<T>;
  using Sum = Vec<W, kWidth>;

  // Bins, by their offsets in vectors and their weights on a quad.
  struct List {
    alignas(16) Offset<kWidth> offsets[kWarpSize];
    Vec<W, 4> weights[kWarpSize];
  };

  struct Shared {
    TileSums<W, kWidth> sums;
    Vec<W, kTileSide> weights[kThreads];
    List lists[kWarps];
    Window windows[2 * kWarpSize];
    int claimed_quads;
  };

  __device__ __forceinline__ Gather(const Tile& tile, const AlignGrid& grid, const Maps& grad,
                                    int window_bits, Shared& shared)
      : tile_(tile), grid_(grid), grad_(grad), window_bits_(window_bits), shared_(shared) {}

  template <typename Rois>
  __device__ __forceinline__ void fill_sums(const Rois& rois, Share share) const {
#pragma unroll
    for (int i = 0; i < kTilePixels; i += kWarps) {
      shared_.sums.memory[i + warp_index()][lane_index()] = {};
    }
    for_each_roi_reaching<kWarps>(tile_, rois, share, own_window() / 2, seats(), [&](int k) {
      bool more = true;
      for (int turn = 0; more; ++turn) {
        if (threadIdx.x == 0) shared_.claimed_quads = kWarps;
        if (!lay_out(rois, k, turn)) k = kNoRoi;
        more = __syncthreads_or(k != kNoRoi);
        for (int quad = warp_index(); quad < kQuadsPerSide * kQuadsPerSide; quad = claim_quad()) {
          gather(quad / kQuadsPerSide, quad % kQuadsPerSide);
        }
        __syncthreads();
      }
    });
    __syncthreads();
  }

 private:
  __device__ __forceinline__ int own_window() const { return threadIdx.x >> window_bits_; }
  __device__ __forceinline__ int seats() const { return kThreads / 2 >> window_bits_; }

  __device__ __forceinline__ int claim_quad() const {
    return from_lane(lane_index() == 0 ? atomicAdd(&shared_.claimed_quads, 1) : 0, 0);
  }

  // Returns whether ROI `k` has bins left for another turn.
  template <typename Rois>
  __device__ __forceinline__ bool lay_out(const Rois& rois, int k, int turn) const {
    const int size = 1 << window_bits_;
    const int slot = threadIdx.x & (size - 1);
    const bool vertical = own_window() % 2 == 0;
    Span bins = {0, vertical ? grid_.height : grid_.width};
    int turns = 1;
    unsigned reached = 0;
    if (k != kNoRoi) {
      const Span pixels = vertical ? tile_.rows : tile_.columns;
      const AlignAxis axis =
          grid_.axis(vertical, rois[k], vertical ? tile_.maps.height : tile_.maps.width);
      // Then the seat is a whole warp.
      if (grid_.height > size || grid_.width > size) {
        bins = axis.bins_reaching(pixels);
        const int along_axis = greater(ceil_div(bins.size(), size), 1);
        const int across = from_lane(along_axis, size);
        turns = across * from_lane(along_axis, 0);
        bins.begin += (vertical ? turn / across : turn % across) * size;
      }
      auto& weights = shared_.weights[threadIdx.x];
      weights = {};
      if (bins.begin + slot < bins.end) {
        axis.for_each_tap<W>(bins.begin + slot, pixels, [&](int pixel, W weight) {
          weights.at[pixel - pixels.begin] = weight;
          reached |= 1U << (pixel - pixels.begin);
        });
      }
    }
    Window window = {k, bins.begin};
#pragma unroll
    for (int pair = 0; pair < kQuadsPerSide; ++pair) {
      const unsigned lanes = lanes_where((reached >> 2 * pair & 3) != 0);
      window.reaching[pair] = lanes >> (lane_index() - slot) & ((1 << size) - 1);
    }
    if (slot == 0) shared_.windows[own_window()] = window;
    return turn + 1 < turns;
  }

  __device__ __forceinline__ void gather(int quad_y, int quad_x) const {
    const bool seated = lane_index() < seats();
    const unsigned rows = seated ? shared_.windows[2 * lane_index()].reaching[quad_y] : 0;
    const unsigned columns = seated ? shared_.windows[2 * lane_index() + 1].reaching[quad_x] : 0;
    if (!any_lane(rows != 0 && columns != 0)) return;
    const int own_count = extent_of(rows) * extent_of(columns);
    const int through = sum_through_lane(own_count);
    const int total = from_lane(through, kWarpSize - 1);

    List& list = shared_.lists[warp_index()];
    for (int listed = 0; listed < total; listed += kWarpSize) {
      // Lanes past the end list the last bin again, with no weight, so the walk needs no tests.
      const int index = lesser(listed + lane_index(), total - 1);
      const int seat = lane_passing(through, index);
      const unsigned its_columns = from_lane(columns, seat);
      const int within = index - from_lane(through - own_count, seat);
      const int width = extent_of(its_columns);
      const int below = small_quotient(within, width);
      const int row = first_bit(from_lane(rows, seat)) + below;
      const int column = first_bit(its_columns) + within - below * width;

      const Window* windows = &shared_.windows[2 * seat];
      const int64_t offset = grad_.offset(windows[0].roi, 0, windows[0].first_bin + row,
                                          windows[1].first_bin + column);
      prefetch_bin(offset);
      const auto* weights = &shared_.weights[2 * seat << window_bits_];
      const W* down = &weights[row].at[2 * quad_y];
      const W* across = &weights[(1 << window_bits_) + column].at[2 * quad_x];
      const Vec<W, 4> products = {down[0] * across[0], down[0] * across[1], down[1] * across[0],
                                  down[1] * across[1]};
      __syncwarp();
      list.offsets[lane_index()] = static_cast<uint64_t>(offset) / kWidth;
      list.weights[lane_index()] = listed + lane_index() < total ? products : Vec<W, 4>{};
      __syncwarp();
      add_list(list, lesser(total - listed, kWarpSize), 2 * (quad_y * kTileSide + quad_x));
    }
  }

  // Asks for the lines that the warp will read from one bin, so that a list's misses overlap.
  __device__ __forceinline__ void prefetch_bin(int64_t offset) const {
    if (kWidth == 1 && grad_.stride_c != 1) return;
    const T* first = grad_.at<T>(0) + offset + tile_.first_channel;
#pragma unroll
    for (int c = 0; c < kWarpSize * kWidth; c += kCacheLine / sizeof(T)) {
      if (c < grad_.channels - tile_.first_channel) prefetch(first + c);
    }
  }

  __device__ __forceinline__ void add_list(const List& list, int count, int corner) const {
    constexpr int kLoads = tuning::kAlignBackwardLoads;
    static_assert(kWarpSize % kLoads == 0, "the list is read in whole batches");
    // Lanes past the last channel repeat it. Their sums are not written.
    const int channel =
        lesser(tile_.first_channel + lane_index() * kWidth, grad_.channels - kWidth);
    const auto* bins = opaque(reinterpret_cast<const Vec<T, kWidth>*>(grad_.at<T>(0, channel)));
    const auto sum_at = [&](int i) -> Sum& {
      return shared_.sums.at(corner + i / 2 * kTileSide + i % 2, lane_index());
    };

    Sum sums[4] = {sum_at(0), sum_at(1), sum_at(2), sum_at(3)};
    int done = 0;
#pragma unroll 1
    for (; count - done > kLoads / 2; done += kLoads) add_bins<kLoads>(list, done, bins, sums);
    if (done < count) add_bins<kLoads / 2>(list, done, bins, sums);

    W everything = 0;
#pragma unroll
    for (const Sum& sum : sums) {
#pragma unroll
      for (const W value : sum.at) everything += value;
    }
    if (is_finite(everything)) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sum_at(i) = sums[i];
      return;
    }
    // An infinite gradient, times a weight of zero, has spread to pixels that its bin never read.
#pragma unroll 1
    for (int bin = 0; bin < count; ++bin) {
      const auto values = load_if<kWidth>(true, bins[list.offsets[bin]].at);
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        if (const W weight = list.weights[bin].at[i]; weight != 0)
          add_scaled(sum_at(i), weight, values);
      }
    }
  }

  template <int kCount>
  __device__ __forceinline__ static void add_bins(const List& list, int first,
                                                  const Vec<T, kWidth>* bins, Sum (&sums)[4]) {
    const auto offsets =
        *reinterpret_cast<const Vec<Offset<kWidth>, kCount>*>(&list.offsets[first]);
    Vec<T, kWidth> values[kCount];
#pragma unroll
    for (int bin = 0; bin < kCount; ++bin) {
      values[bin] = load_if<kWidth>(true, bins[offsets.at[bin]].at);
    }
#pragma unroll
    for (int bin = 0; bin < kCount; ++bin) {
      const Vec<W, 4> weights = list.weights[first + bin];
#pragma unroll
      for (int i = 0; i < 4; ++i) add_scaled(sums[i], weights.at[i], values[bin]);
    }
  }

  const Tile& tile_;
  const AlignGrid& grid_;
  const Maps& grad_;
  int window_bits_;
  Shared& shared_;
};

template <typename T, int kWidth, typename Rois>
__global__ void __launch_bounds__(kThreads, tuning::kAlignBackwardResidentBlocks)
    align_backward_kernel(const __grid_constant__ Schedule schedule,
                          const __grid_constant__ Rois rois, const __grid_constant__ AlignGrid grid,
                          const __grid_constant__ Maps grad, int window_bits) {
  __shared__ typename Gather<T, kWidth>::Shared shared;
  gather_tile<T, kWarps>(schedule, shared.sums, [&](const Tile& tile, Share share) {
    Gather<T, kWidth>(tile, grid, grad, window_bits, shared).fill_sums(rois, share);
  });
}

template <typename T, int kWidth>
void gather(const RoiAlignBackward& problem, const Maps& grad, Context& context) {
  with_schedule<kWidth>(problem, context, [&](const Schedule& schedule, auto rois) {
    launch(align_backward_kernel<T, kWidth, decltype(rois)>, context,
           {schedule.blocks(), 1, kThreads}, schedule, rois, problem.grid, grad,
           window_bits(problem.grid));
  });
}

}  // namespace

// Both widths add in the same order. Vectors of doubles would not fit in shared memory.
void solve(const RoiAlignBackward& problem, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    constexpr int kWidth = std::is_same_v<T, double> ? 1 : 4;
    const int channels = problem.pooled.channels;
    const bool wanted =
        channels > kWarpSize && channels % kWidth == 0 &&
        Schedule(problem, kWarpSize * kWidth).blocks() >= tuning::kBackwardVectorsFromBlocks;
    const Maps grad = transpose_pooled(
        problem, wanted ? tuning::kTransposeGradForVectorsFrom : tuning::kTransposeGradFrom,
        context);
    const bool vectors = wanted && is_packed<T>(grad, kWidth) &&
                         grad.offset(grad.count, 0, grad.height, grad.width) / kWidth <= UINT32_MAX;
    (vectors ? gather<T, kWidth> : gather<T, 1>)(problem, grad, context);
  });
}

}  // namespace detection_ops::cuda
