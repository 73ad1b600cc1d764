// ROIAlign's backward pass, by gathering (see gather.cuh).
//
// A block takes its tile's ROIs several at a time, in two steps:
//
//   weights  a thread for each row and each column of bins finds its weights on the tile
//   gather   a warp takes a quad of 2 x 2 pixels. Its lanes list the quad's bins, one each, and
//            accumulate the list (see roi_align_bin_lists.cuh). A list runs on across ROIs, so that
//            their loads overlap
//
// Bound by latency, and in a crowd by the longest list.
#include "cuda/common/division.cuh"
#include "cuda/roi/backward/roi_align_bin_lists.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = tuning::kAlignBackwardWarps;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kQuadsPerSide = kTileSide / 2;

// The bins of one axis whose weights are in shared memory. An ROI's slot is a window for each axis.
struct Window {
  int roi;
  int first_bin;
  uint16_t overlapping[kQuadsPerSide];  // for each pair of pixels, a bit for each bin
};

// A window has 2^window_bits bins, and as many threads. So a slot fits in a warp, and a warp has a
// lane for each slot.
int window_bits(const AlignGrid& grid) {
  return clamp(ceil_log2(max(grid.height, grid.width)), ceil_log2(kWarps / 2), 4);
}

// From the lowest set bit to the highest.
__device__ __forceinline__ int extent_of(unsigned bits) {
  return bits != 0 ? highest_bit(bits) - lowest_bit(bits) + 1 : 0;
}

template <typename List>
class Gather {
 public:
  using W = typename List::W;

  struct Shared {
    TileSums<W, List::kWidth> sums;
    Vec<W, kTileSide> weights[kThreads];
    List lists[kWarps];
    Window windows[2 * kWarpSize];
    int claimed_quads;
  };

  __device__ __forceinline__ Gather(const Tile& tile, const AlignGrid& grid, const View4d& grad,
                                    int window_bits, Shared& shared)
      : tile_(tile), grid_(grid), grad_(grad), window_bits_(window_bits), shared_(shared) {}

  template <typename Rois>
  __device__ __forceinline__ void fill_sums(const Rois& rois, Split split) const {
#pragma unroll
    for (int i = 0; i < kTilePixels; i += kWarps) {
      shared_.sums.memory[i + warp_id()][lane_id()] = {};
    }
    for_each_overlapping_roi<kWarps>(tile_, rois, split, own_window() / 2, slots(), [&](int k) {
      bool more = true;
      for (int pass = 0; more; ++pass) {
        if (threadIdx.x == 0) shared_.claimed_quads = kWarps;
        if (!compute_weights(rois, k, pass)) k = kNoRoi;
        more = __syncthreads_or(k != kNoRoi);
        for (int quad = warp_id(); quad < kQuadsPerSide * kQuadsPerSide; quad = claim_quad()) {
          gather(quad / kQuadsPerSide, quad % kQuadsPerSide);
        }
        __syncthreads();
      }
    });
    __syncthreads();
  }

 private:
  __device__ __forceinline__ int own_window() const { return threadIdx.x >> window_bits_; }
  __device__ __forceinline__ int slots() const { return kThreads / 2 >> window_bits_; }

  __device__ __forceinline__ int claim_quad() const {
    return shuffle(lane_id() == 0 ? atomicAdd(&shared_.claimed_quads, 1) : 0, 0);
  }

  // Returns whether ROI `k` has bins left for another pass.
  template <typename Rois>
  __device__ __forceinline__ bool compute_weights(const Rois& rois, int k, int pass) const {
    const int size = 1 << window_bits_;
    const int bin = threadIdx.x & (size - 1);
    const bool vertical = own_window() % 2 == 0;
    Span bins = {0, vertical ? grid_.height : grid_.width};
    int passes = 1;
    unsigned touched = 0;
    if (k != kNoRoi) {
      const Span pixels = vertical ? tile_.rows : tile_.columns;
      const AlignAxis axis =
          grid_.axis(vertical, rois[k], vertical ? tile_.maps.height : tile_.maps.width);
      // Then the slot is a whole warp.
      if (grid_.height > size || grid_.width > size) {
        bins = axis.bins_overlapping(pixels);
        const int along_axis = max(ceil_div(bins.size(), size), 1);
        const int across = shuffle(along_axis, size);
        passes = across * shuffle(along_axis, 0);
        bins.begin += (vertical ? pass / across : pass % across) * size;
      }
      auto& weights = shared_.weights[threadIdx.x];
      weights = {};
      if (bins.begin + bin < bins.end) {
        axis.for_each_tap<W>(bins.begin + bin, pixels, [&](int pixel, W weight) {
          weights.at[pixel - pixels.begin] = weight;
          touched |= 1U << (pixel - pixels.begin);
        });
      }
    }
    Window window = {k, bins.begin};
#pragma unroll
    for (int pair = 0; pair < kQuadsPerSide; ++pair) {
      const unsigned lanes = ballot((touched >> 2 * pair & 3) != 0);
      window.overlapping[pair] = lanes >> (lane_id() - bin) & ((1 << size) - 1);
    }
    if (bin == 0) shared_.windows[own_window()] = window;
    return pass + 1 < passes;
  }

  __device__ __forceinline__ void gather(int quad_y, int quad_x) const {
    const bool occupied = lane_id() < slots();
    const unsigned rows = occupied ? shared_.windows[2 * lane_id()].overlapping[quad_y] : 0;
    const unsigned columns = occupied ? shared_.windows[2 * lane_id() + 1].overlapping[quad_x] : 0;
    if (!warp_any(rows != 0 && columns != 0)) return;
    const int own_count = extent_of(rows) * extent_of(columns);
    const int inclusive = warp_inclusive_sum(own_count);
    const int total = shuffle(inclusive, kWarpSize - 1);

    for (int listed = 0; listed < total; listed += kWarpSize) {
      // Lanes past the end list the last bin again, with no weight.
      const int index = min(listed + lane_id(), total - 1);
      const int slot = warp_upper_bound(inclusive, index);
      const unsigned its_columns = shuffle(columns, slot);
      const int within = index - shuffle(inclusive - own_count, slot);
      const int width = extent_of(its_columns);
      const int below = fast_divide(within, width);
      const int row = lowest_bit(shuffle(rows, slot)) + below;
      const int column = lowest_bit(its_columns) + within - below * width;

      const Window* windows = &shared_.windows[2 * slot];
      const int64_t offset = grad_.offset(windows[0].roi, 0, windows[0].first_bin + row,
                                          windows[1].first_bin + column);
      const auto* weights = &shared_.weights[2 * slot << window_bits_];
      const W* down = &weights[row].at[2 * quad_y];
      const W* across = &weights[(1 << window_bits_) + column].at[2 * quad_x];
      WeightedBin<W> bin = {
          offset,
          {down[0] * across[0], down[0] * across[1], down[1] * across[0], down[1] * across[1]}};
      if (listed + lane_id() >= total) bin.weights = {};
      shared_.lists[warp_id()].add(grad_, tile_.first_channel, bin, min(total - listed, kWarpSize),
                                   {shared_.sums, 2 * (quad_y * kTileSide + quad_x)});
    }
  }

  const Tile& tile_;
  const AlignGrid& grid_;
  const View4d& grad_;
  int window_bits_;
  Shared& shared_;
};

template <typename T, typename List, typename Rois>
__global__ void __launch_bounds__(kThreads, List::kMinBlocksPerSm)
    align_backward_kernel(const __grid_constant__ Schedule schedule,
                          const __grid_constant__ Rois rois, const __grid_constant__ AlignGrid grid,
                          const __grid_constant__ View4d grad, int window_bits) {
  __shared__ typename Gather<List>::Shared shared;
  gather_tile<T, kWarps>(schedule, shared.sums, [&](const Tile& tile, Split split) {
    Gather<List>(tile, grid, grad, window_bits, shared).fill_sums(rois, split);
  });
}

template <typename T, typename List>
void gather(const RoiAlignBackward& problem, const View4d& grad, Context& context) {
  with_schedule<List::kWidth>(problem, context, [&](const Schedule& schedule, auto rois) {
    launch(align_backward_kernel<T, List, decltype(rois)>, context,
           {schedule.blocks(), 1, kThreads}, schedule, rois, problem.grid, grad,
           window_bits(problem.grid));
  });
}

template <typename T>
void choose_list(const RoiAlignBackward& problem, Context& context) {
  const int channels = problem.pooled.channels;
  if (channels <= NarrowList<T>::kMaxChannels && variants::narrow_list.choose(true)) {
    return gather<T, NarrowList<T>>(problem, problem.pooled, context);
  }
  // Vectors of doubles would not fit in shared memory.
  constexpr int kWidth = std::is_same_v<T, double> ? 1 : 4;
  const bool wanted = channels % kWidth == 0 &&
                      variants::backward_vectors.wanted(
                          channels > kWarpSize && Schedule(problem, kWarpSize * kWidth).blocks() >=
                                                      tuning::kBackwardVectorMinBlocks);
  const View4d grad = transpose_pooled(
      problem, wanted ? tuning::kVectorTransposeMinElements : tuning::kAlignTransposeMinElements,
      context);
  const bool vectors = wanted && is_vectorizable<T>(grad, kWidth) &&
                       grad.offset(grad.count, 0, grad.height, grad.width) / kWidth <= UINT32_MAX;
  variants::backward_vectors.record(vectors && kWidth > 1);
  (vectors ? gather<T, WideList<T, kWidth>> : gather<T, WideList<T, 1>>)(problem, grad, context);
}

}  // namespace

void solve(const RoiAlignBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  visit_floating(problem.dtype,
                 [&](auto value) { choose_list<decltype(value)>(problem, context); });
}

}  // namespace detection_ops::cuda
