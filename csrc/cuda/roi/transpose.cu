#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/transpose_tile.cuh"
#include "cuda/roi/transpose.cuh"

namespace detection_ops::cuda {
namespace {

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

template <typename Bits>
__global__ void __launch_bounds__(kTransposeThreads)
    transpose_kernel(const __grid_constant__ Copies copies, FastDivmod by_slabs) {
  const auto [run, slab] = by_slabs.divmod(blockIdx.x);
  int level = 0;
  while (run >= copies.first_run[level + 1]) ++level;
  TransposeTile<kDepth<Bits>>(copies.from.maps[level], run - copies.first_run[level], slab)
      .pack(static_cast<Bits*>(copies.to[level]));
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
      copies.first_run[level + 1] += count_pixel_runs(maps);
      copies.to[level] = context.allocate<Bits>(maps.elements());
      result.maps[level] = maps.channels_last_at(copies.to[level]);
    }
    const int slabs = ceil_div(from.maps[0].channels, kDepth<Bits>);
    launch(transpose_kernel<Bits>, context, {copies.runs() * slabs, 1, kTransposeThreads}, copies,
           FastDivmod(slabs));
  });
  return result;
}

}  // namespace detection_ops::cuda
