// Rotated ROIAlign's forward kernel for NHWC maps.
//
// A block takes some bins of one ROI for a slab of channels, and a group of up to 32 lanes takes a
// run of those bins. The group goes through the run's samples in two alternating steps:
//
//                 lane 0    lane 1    lane 2
//   geometry      sample 0  sample 1  sample 2   -> stencils, in shared memory
//   interpolation [16 B]    [16 B]    [16 B]     <- each stencil in turn, as four coalesced loads
//
// So the channels share the float64 geometry. NCHW output is transposed through shared memory.
// Bound by reads from L2.
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/roi/channels.cuh"
#include "cuda/roi/forward/rotated.cuh"
#include "cuda/roi/tuning.h"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {
namespace {

static_assert(tuning::kRotatedMaxRun * tuning::kRotatedMaxUnclippedSamples < 1 << 16,
              "a run's samples are numbered for fast_divide");

// Bins are numbered row by row within an ROI, and a block's are a part of them.
struct Plan {
  int lane_bits;  // of a group
  int run_length;
  int part_length;
  int pitch;  // of a channel in the tile, or 0 if results go straight out
  FastDivmod by_parts;
  FastDivmod by_rois;
  FastDivmod by_width;
  FastDivmod by_part_length;

  OPS_INLINE int lanes() const { return 1 << lane_bits; }

  int threads() const {
    return ceil_div(ceil_div(part_length, run_length) << lane_bits, kWarpSize) * kWarpSize;
  }

  // A warp's writes to the tile are an odd pitch apart, which avoids bank conflicts.
  __device__ __forceinline__ int in_tile(int lane, int element, int bin) const {
    return ((element << lane_bits) + lane) * pitch + bin;
  }
};

Plan make_plan(const View4d& pooled, int vectors) {
  const auto area = static_cast<int>(pooled.area());
  const int lane_bits = ceil_log2(min(vectors, kWarpSize));
  const int groups = tuning::kRotatedThreads >> lane_bits;
  const int part_length = ceil_div(area, ceil_div(area, groups * tuning::kRotatedMaxRun));
  return {lane_bits,
          ceil_div(part_length, groups),
          part_length,
          pooled.stride_c == 1 ? 0 : part_length | 1,
          FastDivmod(ceil_div(area, part_length)),
          FastDivmod(pooled.count),
          FastDivmod(pooled.width),
          FastDivmod(part_length)};
}

// Sample `index` of a run of bins, counting bin by bin. Off the map or past the run, it is empty.
template <typename W>
__device__ __forceinline__ Stencil<W> stencil_in_run(const SampleLattice& lattice, const Plan& plan,
                                                     Span run, int index) {
  const int down = lattice.rows().per_bin();
  const int across = lattice.columns().per_bin();
  const int line = fast_divide(index, across);
  const int bin = fast_divide(line, down);
  if (bin >= run.size()) return {};
  const auto [bin_row, bin_column] = plan.by_width.divmod(run.begin + bin);
  const Position position =
      lattice.position(lattice.origin_of(bin_row * down + (line - bin * down)),
                       bin_column * across + (index - line * across));
  return lattice.map_window().contains(position) ? Stencil<W>::at(lattice, position) : Stencil<W>{};
}

// Warp-collective, so a short run takes as many steps as a whole one. Calls `emit(bin, sums)`.
template <typename W, int kWidth, typename Read, typename Emit>
__device__ __forceinline__ void pool_run(const SampleLattice& lattice, const Plan& plan, Span run,
                                         Stencil<W>* stencils, const Read& read, const Emit& emit) {
  const int down = lattice.rows().per_bin();
  const int across = lattice.columns().per_bin();
  const int count = plan.run_length * down * across;
  const int lane = threadIdx.x & (plan.lanes() - 1);
  Vec<W, kWidth> bin_sum = {};
  Vec<W, kWidth> row_sum = {};
  int bin = run.begin;
  int row = 0;
  int column = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += plan.lanes()) {
    __syncwarp();
    stencils[threadIdx.x] = stencil_in_run<W>(lattice, plan, run, first + lane);
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < min(plan.lanes(), count - first); ++i) {
      const Stencil<W> stencil = stencils[threadIdx.x - lane + i];
      stencil.add_to(row_sum, read);
      if (++column < across) continue;
      add(bin_sum, row_sum);
      row_sum = {};
      column = 0;
      if (++row < down) continue;
      if (bin < run.end) emit(bin, bin_sum);
      bin_sum = {};
      row = 0;
      ++bin;
    }
  }
}

// Block-collective. `to` is the first bin and channel of the tile, in NCHW.
template <typename T, int kWidth>
__device__ __forceinline__ void copy_tile_out(const T* tile, const Plan& plan, int channels,
                                              int bins, int64_t stride_c, T* to) {
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < channels * plan.part_length; i += blockDim.x) {
    const auto [channel, bin] = plan.by_part_length.divmod(i);
    const auto c = static_cast<unsigned>(channel);
    if (bin < bins) to[c * stride_c + bin] = tile[plan.in_tile(c / kWidth, c % kWidth, bin)];
  }
}

template <typename T, int kWidth>
__global__ void __launch_bounds__(tuning::kRotatedThreads, tuning::kRotatedMinBlocksPerSm)
    rotated_nhwc_kernel(const PlacedLattice* rois, const __grid_constant__ Pyramid features,
                        const __grid_constant__ Plan plan, const __grid_constant__ View4d pooled) {
  using W = Wide<T>;
  extern __shared__ uint4 shared[];
  auto* stencils = reinterpret_cast<Stencil<W>*>(shared);
  T* tile = reinterpret_cast<T*>(stencils + blockDim.x);

  // Blocks start in order, so all ROIs pass over the same channels while those are in L2.
  const auto [rest, part] = plan.by_parts.divmod(blockIdx.x);
  const FastDivmod::Result place = plan.by_rois.divmod(rest);
  const int k = place.remainder;
  const int first_channel = (place.quotient << plan.lane_bits) * kWidth;
  const int channels = min(pooled.channels - first_channel, plan.lanes() * kWidth);
  const int first_bin = part * plan.part_length;
  const int end_bin = min(first_bin + plan.part_length, pooled.height * pooled.width);
  const int lane = threadIdx.x & (plan.lanes() - 1);
  const int first_in_run = first_bin + (threadIdx.x >> plan.lane_bits) * plan.run_length;
  const Span run = {first_in_run, min(first_in_run + plan.run_length, end_bin)};

  // Lanes past the last channel repeat it. Their sums are not written.
  const int channel = first_channel + min(lane * kWidth, channels - kWidth);
  const PlacedLattice& roi = rois[k];
  const auto map = NhwcReader<T, kWidth>::of(features.maps[roi.level], roi.image)
                       .moved_to(static_cast<unsigned>(channel) / kWidth);
  const auto read = [&](bool wanted, int y, int x) { return map.read_if(wanted, y, x); };
  const auto emit = [&](int bin, const Vec<W, kWidth>& sums) {
    const Vec<T, kWidth> values = narrow_each<T>(sums);
    if (plan.pitch > 0) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) tile[plan.in_tile(lane, i, bin - first_bin)] = values.at[i];
    } else if (lane * kWidth < channels) {
      store_streaming(pooled.at<T>(k, channel) + int64_t{bin} * pooled.channels, values);
    }
  };

  const int64_t samples = roi.lattice.samples_per_bin();
  if (samples > 0 && samples <= tuning::kRotatedMaxUnclippedSamples) {
    pool_run<W, kWidth>(roi.lattice, plan, run, stencils, read, emit);
  } else {
#pragma unroll 1
    for (int bin = run.begin; bin < run.end; ++bin) {
      const auto [row, column] = plan.by_width.divmod(bin);
      emit(bin, pool_clipped<W, kWidth>(roi, row, column, read));
    }
  }
  if (plan.pitch > 0) {
    copy_tile_out<T, kWidth>(tile, plan, channels, end_bin - first_bin, pooled.stride_c,
                             pooled.at<T>(k, first_channel) + first_bin);
  }
}

template <typename T, int kWidth>
void launch_nhwc(const View4d& pooled, const Pyramid& features, const PlacedLattice* rois,
                 Context& context) {
  constexpr int kStencilBytes = sizeof(Stencil<Wide<T>>);
  constexpr int kVectorBytes = sizeof(Vec<T, kWidth>);
  static_assert(tuning::kRotatedThreads * (kStencilBytes + tuning::kRotatedMaxRun * kVectorBytes) +
                    kWarpSize * kVectorBytes <=
                kMaxSharedBytes);
  const int vectors = pooled.channels / kWidth;
  const Plan plan = make_plan(pooled, vectors);
  const int64_t blocks =
      int64_t{plan.by_parts.value()} * pooled.count * ceil_div(vectors, plan.lanes());
  const int bytes = plan.threads() * kStencilBytes + plan.lanes() * plan.pitch * kVectorBytes;
  launch(rotated_nhwc_kernel<T, kWidth>, context, {blocks, 1, plan.threads(), bytes}, rois,
         features, plan, pooled);
}

}  // namespace

void pool_rotated_nhwc(const RoiProblem& problem, const Pyramid& features,
                       const PlacedLattice* rois, Context& context) {
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    constexpr int kWidth = 16 / sizeof(T);
    const bool vectors = reads_vectors<T>(features, kWidth) && variants::nhwc_vectors.choose(true);
    (vectors ? launch_nhwc<T, kWidth> : launch_nhwc<T, 1>)(problem.pooled, features, rois, context);
  });
}

}  // namespace detection_ops::cuda
