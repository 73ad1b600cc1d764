#include "cuda/device.cuh"
#include "cuda/launch.cuh"
#include "cuda/transpose.cuh"

namespace detection_ops::cuda {
namespace {

// Pixels are numbered through all images. A run of them is copied, or skipped, as a whole.
constexpr int kRun = kWarpSize;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

int64_t runs_in(const Maps& maps) {
  return ceil_div(maps.area() * maps.count, kRun);
}

// For each level, a flag per run. Null for levels that are not copied.
struct Coverage {
  uint8_t* flags[kMaxLevels];
};

// A warp per ROI, and a lane per row.
__global__ void mark_kernel(const __grid_constant__ Pyramid features,
                            const __grid_constant__ Coverage coverage, DeviceRois rois) {
  const int k = blockIdx.x * kWarps + warp_index();
  if (k >= rois.count) return;
  const Roi& roi = rois.rois[k];
  const Reach reach = rois.reaches[k];
  const Maps& maps = features.maps[roi.level];
  uint8_t* flags = coverage.flags[roi.level];
  if (!flags) return;
  for (int y = reach.rows.begin + lane_index(); y < reach.rows.end; y += kWarpSize) {
    const int64_t row = roi.image * maps.area() + int64_t{y} * maps.width;
    const int64_t last = (row + reach.columns.end - 1) / kRun;
    for (int64_t run = (row + reach.columns.begin) / kRun; run <= last; ++run) flags[run] = 1;
  }
}

// Channels in a block: 16 KiB of them, over its run.
template <typename Bits>
constexpr int kDepth = 512 / sizeof(Bits);

// A block turns one run round in shared memory: lanes read along pixels and write along channels.
// Bound by memory bandwidth.
template <typename Bits>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(Maps from, const uint8_t* covered, Divisor by_slabs, Bits* to) {
  // The padding makes a row an odd number of words long, which spreads a column over all banks.
  __shared__ Bits tile[kDepth<Bits>][kRun + (sizeof(Bits) == 2 ? 2 : 1)];
  const auto [run, slab] = by_slabs.divide(blockIdx.x);
  if (covered && !covered[run]) return;
  const int64_t first_pixel = int64_t{run} * kRun;
  const auto length = static_cast<int>(lesser(from.area() * from.count - first_pixel, kRun));
  const int first_channel = slab * kDepth<Bits>;
  const int depth = lesser(from.channels - first_channel, kDepth<Bits>);

  if (lane_index() < length) {
    const int64_t pixel = first_pixel + lane_index();
    const int64_t row = pixel / from.width;
    const int64_t image = row / from.height;
    const Bits* source = from.at<Bits>(image, first_channel + warp_index(),
                                       static_cast<int>(row - image * from.height),
                                       static_cast<int>(pixel - row * from.width));
    Bits values[kDepth<Bits> / kWarps];
#pragma unroll
    for (int i = 0; i < kDepth<Bits> / kWarps; ++i) {
      values[i] = load_if<1>(i * kWarps + warp_index() < depth, source).at[0];
      source += kWarps * from.stride_c;
    }
#pragma unroll
    for (int i = 0; i < kDepth<Bits> / kWarps; ++i) {
      tile[i * kWarps + warp_index()][lane_index()] = values[i];
    }
  }
  __syncthreads();
  for (int p = warp_index(); p < length; p += kWarps) {
    Bits* target = to + (first_pixel + p) * from.channels + first_channel;
#pragma unroll
    for (int first = 0; first < kDepth<Bits>; first += kWarpSize) {
      const int c = first + lane_index();
      if (c < depth) target[c] = tile[c][p];
    }
  }
}

Maps transpose(const Maps& from, DType dtype, const uint8_t* covered, Context& context) {
  void* memory = nullptr;
  visit_floating(dtype, [&](auto value) {
    using Bits = Word<sizeof(value)>;
    Bits* to = context.allocate<Bits>(from.elements());
    const int slabs = ceil_div(from.channels, kDepth<Bits>);
    launch(transpose_kernel<Bits>, context, {runs_in(from) * slabs, 1, kThreads}, from, covered,
           Divisor(slabs), to);
    memory = to;
  });
  return from.channels_last_at(memory);
}

}  // namespace

Maps transpose_pooled(const Maps& pooled, DType dtype, Context& context) {
  return worth_transposing(pooled, pooled) ? transpose(pooled, dtype, nullptr, context) : pooled;
}

Pyramid transpose_features(const RoiProblem& problem, const DeviceRois& rois, Context& context) {
  Pyramid features = problem.features;
  int64_t runs = 0;
  for (int level = 0; level < features.levels; ++level) runs += runs_in(features.maps[level]);
  uint8_t* flags = allocate_zeros<uint8_t>(context, runs);
  Coverage coverage = {};
  for (int level = 0; level < features.levels; ++level) {
    if (worth_transposing(features.maps[level], problem.pooled)) coverage.flags[level] = flags;
    flags += runs_in(features.maps[level]);
  }
  launch(mark_kernel, context, {ceil_div(rois.count, kWarps), 1, kThreads}, features, coverage,
         rois);
  for (int level = 0; level < features.levels; ++level) {
    Maps& maps = features.maps[level];
    if (coverage.flags[level]) {
      maps = transpose(maps, problem.dtype, coverage.flags[level], context);
    }
  }
  return features;
}

}  // namespace detection_ops::cuda
