#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {
namespace {

// Pixels are numbered through all images. A block takes a run of them.
constexpr int kRun = kWarpSize;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

int64_t runs_in(const View4d& maps) {
  return ceil_div(maps.area() * maps.count, kRun);
}

// The maps that one launch copies. Runs are numbered through all levels.
struct Copies {
  Pyramid from;
  void* to[kMaxLevels];  // null for a level that is not copied, which has no runs
  int64_t first_run[kMaxLevels + 1];

  int64_t runs() const { return first_run[from.levels]; }
};

// Channels in a block: 16 KiB of them, over its run.
template <typename Bits>
constexpr int kDepth = 512 / sizeof(Bits);

// A block transposes one run through shared memory, so that both loads and stores are coalesced.
// Bound by memory bandwidth.
template <typename Bits>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(const __grid_constant__ Copies copies, FastDivmod by_slabs) {
  // The padding makes a row an odd number of words long, which avoids bank conflicts.
  __shared__ Bits tile[kDepth<Bits>][kRun + (sizeof(Bits) == 2 ? 2 : 1)];
  const auto [run, slab] = by_slabs.divmod(blockIdx.x);
  int level = 0;
  while (run >= copies.first_run[level + 1]) ++level;
  const View4d& from = copies.from.maps[level];
  auto* to = static_cast<Bits*>(copies.to[level]);
  const int64_t first_pixel = (run - copies.first_run[level]) * kRun;
  const auto length = static_cast<int>(min(from.area() * from.count - first_pixel, kRun));
  const int first_channel = slab * kDepth<Bits>;
  const int depth = min(from.channels - first_channel, kDepth<Bits>);

  if (lane_id() < length) {
    const int64_t pixel = first_pixel + lane_id();
    const int64_t row = pixel / from.width;
    const int64_t image = row / from.height;
    const Bits* source =
        from.at<Bits>(image, first_channel + warp_id(), static_cast<int>(row - image * from.height),
                      static_cast<int>(pixel - row * from.width));
    Bits values[kDepth<Bits> / kWarps];
#pragma unroll
    for (int i = 0; i < kDepth<Bits> / kWarps; ++i) {
      values[i] = load_if<1>(i * kWarps + warp_id() < depth, source).at[0];
      source += kWarps * from.stride_c;
    }
#pragma unroll
    for (int i = 0; i < kDepth<Bits> / kWarps; ++i) {
      tile[i * kWarps + warp_id()][lane_id()] = values[i];
    }
  }
  __syncthreads();
  for (int p = warp_id(); p < length; p += kWarps) {
    Bits* target = to + (first_pixel + p) * from.channels + first_channel;
#pragma unroll
    for (int first = 0; first < kDepth<Bits>; first += kWarpSize) {
      const int c = first + lane_id();
      if (c < depth) target[c] = tile[c][p];
    }
  }
}

}  // namespace

Pyramid transpose(const Pyramid& from, DType dtype, Context& context) {
  Pyramid result = from;
  visit_floating(dtype, [&](auto value) {
    using Bits = Word<sizeof(value)>;
    Copies copies = {from};
    for (int level = 0; level < from.levels; ++level) {
      const View4d& maps = from.maps[level];
      copies.first_run[level + 1] = copies.first_run[level];
      if (maps.stride_c == 1) continue;
      copies.first_run[level + 1] += runs_in(maps);
      copies.to[level] = context.allocate<Bits>(maps.elements());
      result.maps[level] = maps.channels_last_at(copies.to[level]);
    }
    const int slabs = ceil_div(from.maps[0].channels, kDepth<Bits>);
    launch(transpose_kernel<Bits>, context, {copies.runs() * slabs, 1, kThreads}, copies,
           FastDivmod(slabs));
  });
  return result;
}

}  // namespace detection_ops::cuda
