// A block transposes a tile through shared memory, so that both loads and stores are coalesced.
// Bound by memory bandwidth.
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/layout.h"
#include "cuda/common/vector.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
// A tile has this many channels of a warp's worth of pixels, which are numbered through all images.
constexpr int kDepth = 128;

struct Tiling {
  View4d maps;
  FastDivmod by_slabs;

  explicit Tiling(const View4d& view) : maps(view), by_slabs(ceil_div(view.channels, kDepth)) {}

  OPS_INLINE int64_t pixels() const { return maps.area() * maps.count; }

  LaunchConfig config() const {
    return {ceil_div(pixels(), kWarpSize) * by_slabs.value(), 1, kThreads};
  }
};

// This block's. Each visit is `visit(item, channel, pixel, offset)`, for a thread's items that lie
// in the maps. The channel and the pixel are the tile's.
class Tile {
 public:
  static constexpr int kItems = kDepth / kWarps;

  // The padding makes a row an odd number of words long, which avoids bank conflicts.
  template <typename T>
  using Staged = T[kDepth][kWarpSize + (sizeof(T) == 2 ? 2 : 1)];

  __device__ __forceinline__ explicit Tile(const Tiling& tiling) : maps_(tiling.maps) {
    const auto [run, slab] = tiling.by_slabs.divmod(blockIdx.x);
    first_pixel_ = int64_t{run} * kWarpSize;
    first_channel_ = slab * kDepth;
    length_ = static_cast<int>(min(tiling.pixels() - first_pixel_, kWarpSize));
    depth_ = min(maps_.channels - first_channel_, kDepth);
  }

  // Lanes span pixels. Offsets are by the maps' strides.
  template <typename Visit>
  __device__ __forceinline__ void for_each_strided(const Visit& visit) const {
    if (lane_id() >= length_) return;
    const int64_t pixel = first_pixel_ + lane_id();
    const int64_t row = pixel / maps_.width;
    const int64_t image = row / maps_.height;
    int64_t offset = maps_.offset(image, first_channel_ + warp_id(),
                                  static_cast<int>(row - image * maps_.height),
                                  static_cast<int>(pixel - row * maps_.width));
#pragma unroll
    for (int i = 0; i < kItems; ++i, offset += kWarps * maps_.stride_c) {
      const int channel = i * kWarps + warp_id();
      if (channel < depth_) visit(i, channel, lane_id(), offset);
    }
  }

  // Lanes span channels. Offsets are those of dense NHWC maps.
  template <typename Visit>
  __device__ __forceinline__ void for_each_packed(const Visit& visit) const {
    constexpr int kPerPixel = kDepth / kWarpSize;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int pixel = i / kPerPixel * kWarps + warp_id();
      const int channel = i % kPerPixel * kWarpSize + lane_id();
      if (pixel >= length_ || channel >= depth_) continue;
      visit(i, channel, pixel, (first_pixel_ + pixel) * maps_.channels + first_channel_ + channel);
    }
  }

 private:
  const View4d& maps_;
  int64_t first_pixel_;
  int first_channel_;
  int length_;
  int depth_;
};

// In both kernels, a thread's loads are all in flight before it stages the first.
template <typename Bits>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(const __grid_constant__ Tiling tiling, Bits* to) {
  __shared__ Tile::Staged<Bits> staged;
  const Tile tile(tiling);
  const auto* from = static_cast<const Bits*>(tiling.maps.data);
  Bits items[Tile::kItems] = {};
  tile.for_each_strided([&](int i, int, int, int64_t offset) { items[i] = __ldg(from + offset); });
  tile.for_each_strided([&](int i, int c, int p, int64_t) { staged[c][p] = items[i]; });
  __syncthreads();
  tile.for_each_packed([&](int, int c, int p, int64_t offset) { to[offset] = staged[c][p]; });
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    unpack_kernel(const Wide<T>* from, const __grid_constant__ Tiling tiling) {
  __shared__ Tile::Staged<T> staged;
  const Tile tile(tiling);
  auto* to = static_cast<T*>(tiling.maps.data);
  Wide<T> items[Tile::kItems] = {};
  tile.for_each_packed([&](int i, int, int, int64_t offset) { items[i] = __ldg(from + offset); });
  tile.for_each_packed([&](int i, int c, int p, int64_t) { staged[c][p] = narrow<T>(items[i]); });
  __syncthreads();
  tile.for_each_strided([&](int, int c, int p, int64_t offset) { to[offset] = staged[c][p]; });
}

constexpr int kNarrowItems = 8;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    narrow_kernel(const Wide<T>* __restrict__ from, T* __restrict__ to, int64_t count) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kNarrowItems + threadIdx.x;
  Wide<T> items[kNarrowItems];
#pragma unroll
  for (int i = 0; i < kNarrowItems; ++i) items[i] = from[min(first + i * kThreads, count - 1)];
#pragma unroll
  for (int i = 0; i < kNarrowItems; ++i) {
    if (first + i * kThreads < count) to[first + i * kThreads] = narrow<T>(items[i]);
  }
}

}  // namespace

void solve(const PackMaps& problem, Context& context) {
  const Tiling tiling(problem.from);
  visit_floating(problem.dtype, [&](auto value) {
    using Bits = Word<sizeof(value)>;
    launch(pack_kernel<Bits>, context, tiling.config(), tiling, static_cast<Bits*>(problem.to));
  });
}

void solve(const UnpackMaps& problem, Context& context) {
  const View4d& to = problem.to;
  visit_floating(problem.dtype, [&](auto value) {
    using T = decltype(value);
    const auto* from = static_cast<const Wide<T>*>(problem.from);
    if (to.stride_c == 1 || to.channels == 1) {
      launch(narrow_kernel<T>, context,
             {ceil_div(to.elements(), kThreads * kNarrowItems), 1, kThreads}, from,
             static_cast<T*>(to.data), to.elements());
    } else {
      const Tiling tiling(to);
      launch(unpack_kernel<T>, context, tiling.config(), from, tiling);
    }
  });
}

}  // namespace detection_ops::cuda
