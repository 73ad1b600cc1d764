// Copies of maps to and from dense NHWC.
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/layout.h"
#include "cuda/common/transpose_tile.cuh"

namespace detection_ops::cuda {
namespace {

constexpr int kThreads = kTransposeThreads;
constexpr int kDepth = 128;
using Tile = TransposeTile<kDepth>;

struct Tiling {
  View4d maps;
  FastDivmod by_slabs;

  explicit Tiling(const View4d& view) : maps(view), by_slabs(ceil_div(view.channels, kDepth)) {}

  LaunchConfig config() const { return {count_pixel_runs(maps) * by_slabs.value(), 1, kThreads}; }

  // This block's.
  __device__ __forceinline__ Tile tile() const {
    const auto [run, slab] = by_slabs.divmod(blockIdx.x);
    return {maps, run, slab};
  }
};

template <typename Bits>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(const __grid_constant__ Tiling tiling, Bits* to) {
  tiling.tile().pack(to);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    unpack_kernel(const Wide<T>* from, const __grid_constant__ Tiling tiling) {
  __shared__ Tile::Staged<T> staged;
  const Tile tile = tiling.tile();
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
