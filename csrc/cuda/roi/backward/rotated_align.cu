// Rotated ROIAlign's backward pass. It is scheduled by the ROIs' upright hulls (schedule.cuh).
//
// A block projects its tile on to the axes of each ROI that it finds, which gives a patch of the
// lattice. Its threads then take the patches' samples, one each, and gather them
// (sample_gather.cuh). A round runs on across ROIs, so small ones leave no thread idle.
//
//        patch of ROI 3    of ROI 8       of ROI 9
//       [. . . . . . . .] [. . . .] [. . . . . . . . . .]
//       |----- round 0 -------|------ round 1 ------|-- round 2 ...
#include "cuda/common/launch.cuh"
#include "cuda/roi/backward/sample_gather.cuh"

namespace detection_ops::cuda {
namespace {

// The samples of a batch of ROIs that may touch a tile, numbered in order. In shared memory.
template <typename W>
class Patches {
 public:
  static constexpr int kCapacity = kWarpSize;

  // Block-collective. Returns whether the search had any more ROIs.
  __device__ __forceinline__ bool next(RoiSearch<kGatherWarps>& search,
                                       const SampleLattice* lattices, const Tile& tile) {
    const int count = search.next(kCapacity, rois_, [](int /*k*/) { return true; });
    if (count == 0) return false;
    __syncthreads();
    if (warp_id() == 0) {
      Patch patch = {};
      if (lane_id() < count) {
        const SampleLattice& lattice = lattices[rois_[lane_id()]];
        const Window window = Window::around(tile.rows, tile.columns);
        patch = {lattice.rows_near(window), lattice.columns_near(window)};
      }
      patches_[lane_id()] = patch;
      ends_[lane_id()] = warp_inclusive_sum(patch.size());
    }
    __syncthreads();
    return true;
  }

  __device__ __forceinline__ int64_t size() const { return ends_[kCapacity - 1]; }

  __device__ __forceinline__ TileSample<W> at(int64_t index, const SampleLattice* lattices,
                                              const Tile& tile) const {
    if (index >= size()) return TileSample<W>::none();
    int slot = 0;
#pragma unroll
    for (int half = kCapacity / 2; half > 0; half /= 2) {
      if (ends_[slot + half - 1] <= index) slot += half;
    }
    const Patch patch = patches_[slot];
    const int64_t within = index - (ends_[slot] - patch.size());
    const int row = patch.rows.begin + static_cast<int>(within / patch.columns.size());
    const int column = patch.columns.begin + static_cast<int>(within % patch.columns.size());

    const SampleLattice& lattice = lattices[rois_[slot]];
    const Position position = lattice.position(lattice.origin_of(row), column);
    if (!lattice.map_window().contains(position)) return TileSample<W>::none();
    BilinearTaps<W> taps = lattice.taps<W>(lattice.clamped(position));
    taps.y.low -= tile.rows.begin;
    taps.x.low -= tile.columns.begin;
    return {taps, rois_[slot], lattice.rows().bin_of(row), lattice.columns().bin_of(column)};
  }

 private:
  struct alignas(16) Patch {
    Span rows;
    Span columns;

    __device__ __forceinline__ int64_t size() const {
      return int64_t{rows.size()} * columns.size();
    }
  };

  Patch patches_[kCapacity];
  int64_t ends_[kCapacity];  // the prefix sums of their sizes
  int rois_[kCapacity];
};

// `Gather` is a QuadGather or a PixelGather.
template <typename Gather>
__global__ void __launch_bounds__(kGatherThreads, tuning::kAlignBackwardMinBlocksPerSm)
    rotated_backward_kernel(const __grid_constant__ Schedule schedule,
                            const __grid_constant__ View4d grad) {
  using W = typename Gather::W;
  using Sums = typename Gather::Sums;
  __shared__ typename Sums::Sum memory[kTileVectors];
  __shared__ Gather gather;
  __shared__ Patches<W> patches;

  schedule.for_each_task([&](const Task& task) {
    const SampleLattice* lattices = schedule.rois.lattices;
    const Sums sums(memory, schedule, task);
    if (task.candidates.count > 0) sums.clear();
    RoiSearch<kGatherWarps> search(schedule.rois, task.tile, task.candidates);
    bool filled = false;
    while (patches.next(search, lattices, task.tile)) {
#pragma unroll 1
      for (int64_t first = 0; first < patches.size(); first += kGatherThreads) {
        gather.put(grad, sums.first_channel(),
                   patches.at(first + threadIdx.x, lattices, task.tile));
        __syncthreads();
        gather.add_to(sums, grad);
        __syncthreads();
        filled = true;
      }
    }
    sums.finish(filled);
  });
}

template <typename Gather>
void launch_gather(const RotatedAlignBackward& problem, const View4d& grad, Context& context) {
  const Schedule schedule =
      make_schedule(problem, problem.grid, Gather::Sums::shape(), may_transpose(problem), context);
  launch(rotated_backward_kernel<Gather>, context, {schedule.blocks(), 1, kGatherThreads}, schedule,
         grad);
}

template <typename T>
void gather(const RotatedAlignBackward& problem, Context& context) {
  if (variants::narrow.choose(problem.pooled.channels <= tuning::kRotatedNarrowMaxChannels)) {
    return launch_gather<PixelGather<T>>(problem, problem.pooled, context);
  }
  const View4d grad = gradient_to_gather(problem, context);
  // Vectors of doubles would not fit in shared memory.
  if constexpr (!std::is_same_v<T, double>) {
    const int64_t elements = count_pixels(problem.features) * grad.channels;
    if (choose_vectors<T>(grad, 4, elements >= tuning::kWideVectorMinElements)) {
      return launch_gather<QuadGather<T, 4>>(problem, grad, context);
    }
  }
  launch_gather<QuadGather<T, 1>>(problem, grad, context);
}

}  // namespace

void solve(const RotatedAlignBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  visit_floating(problem.dtype, [&](auto value) { gather<decltype(value)>(problem, context); });
}

}  // namespace detection_ops::cuda
