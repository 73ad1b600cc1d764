// Merging boxes. After NMS, a warp for each suppressed box finds its owner: the first kept box that
// overlaps it. The clusters are reduced by integer atomics. Bound by the latency of that search.

#include "cuda/boxes/bvh.cuh"
#include "cuda/boxes/nms.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/launch.cuh"

namespace detection_ops::cuda {

namespace {

constexpr int kSearchWarps = 8;
constexpr int kNoOwner = -1;

struct AtomicUpdate {
  __device__ __forceinline__ static void add(int64_t& total, int64_t value) {
    atomicAdd(reinterpret_cast<unsigned long long*>(&total),
              static_cast<unsigned long long>(value));
  }
  __device__ __forceinline__ static void minimize(int64_t& least, int64_t value) {
    atomicMin(reinterpret_cast<long long*>(&least), static_cast<long long>(value));
  }
  __device__ __forceinline__ static void maximize(int64_t& most, int64_t value) {
    atomicMax(reinterpret_cast<long long*>(&most), static_cast<long long>(value));
  }
};

// The two searches are warp-collective, and are for a box that has an owner.

template <typename Geometry>
struct LinearSearch {
  BoxList<Geometry> kept;
  int count;

  __device__ __forceinline__ int operator()(const Geometry& overlap,
                                            const Candidate<Geometry>& box) const {
    for (int first = 0;; first += kWarpSize) {
      const unsigned hits = ballot(box.overlaps(overlap, kept[min(first + lane_id(), count - 1)]));
      if (hits != 0 || first + kWarpSize >= count) return first + max(lowest_bit(hits), 0);
    }
  }
};

// Branch and bound: each hit prunes the subtrees that hold only later boxes.
template <typename Geometry>
struct BvhSearch {
  Bvh<Geometry> bvh;
  int count;

  __device__ __forceinline__ int operator()(const Geometry& overlap,
                                            const Candidate<Geometry>& box) const {
    int best = count - 1;  // the owner, if no earlier box is
    bvh.traverse(overlap, box, best, [&](int place) {
      const int own = box.overlaps(overlap, bvh.boxes[place]) ? min(bvh.ranks[place], best) : best;
      best = warp_reduce(own, [](int a, int b) { return min(a, b); });
      return false;
    });
    return best;
  }
};

template <typename Geometry>
__global__ void start_kernel(const __grid_constant__ MergeBoxes problem, int count,
                             BoxList<Geometry> kept, Cluster* clusters) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const auto row = static_cast<int>(problem.kept[index]);
  kept.put(index, InputBoxes<Geometry>{problem}.whole(row));
  problem.owners[row] = index;
  clusters[index] = problem.start(index);
}

template <typename Geometry, typename Search>
__global__ void __launch_bounds__(kSearchWarps* kWarpSize)
    owner_kernel(const __grid_constant__ MergeBoxes problem, Search search, Cluster* clusters) {
  const int row = blockIdx.x * kSearchWarps + warp_id();
  if (row >= problem.boxes.rows || problem.owners[row] != kNoOwner) return;
  const auto [box, group] = InputBoxes<Geometry>{problem}.whole(row);
  const int index = search(Geometry::from(problem.rule), {box, group});
  if (lane_id() != 0) return;
  problem.owners[row] = index;
  problem.extend<AtomicUpdate>(row, index, clusters[index]);
}

__global__ void accumulate_kernel(const __grid_constant__ MergeBoxes problem, Cluster* clusters) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= problem.boxes.rows) return;
  const auto index = static_cast<int>(problem.owners[row]);
  problem.accumulate<AtomicUpdate>(row, index, clusters[index]);
}

__global__ void finish_kernel(const __grid_constant__ MergeBoxes problem, int count,
                              const Cluster* clusters) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) problem.finish(index, clusters[index]);
}

template <typename Geometry>
void find_owners(const MergeBoxes& problem, int count, Cluster* clusters, Context& context) {
  const int rows = problem.boxes.rows;
  const auto kept = BoxList<Geometry>::allocate(count, problem.grouped(), context);
  launch(start_kernel<Geometry>, context, elementwise_config(count), problem, count, kept,
         clusters);
  if (count == rows) return;
  const LaunchConfig config = {ceil_div(rows, kSearchWarps), 1, kSearchWarps * kWarpSize};
  if (variants::owner_bvh.choose(int64_t{rows - count} * count >= tuning::kOwnerBvhMinPairs)) {
    const BvhSearch<Geometry> search = {
        build_bvh(Geometry::from(problem.rule), kept, count, context), count};
    launch(owner_kernel<Geometry, BvhSearch<Geometry>>, context, config, problem, search, clusters);
  } else {
    launch(owner_kernel<Geometry, LinearSearch<Geometry>>, context, config, problem, {kept, count},
           clusters);
  }
}

}  // namespace

int solve(const MergeBoxes& problem, Context& context) {
  const int rows = problem.boxes.rows;
  const int count = run_nms("merge_boxes", problem, context);
  check(cudaMemsetAsync(problem.owners, kNoOwner, rows * sizeof(int64_t), stream_of(context)));
  Cluster* clusters = context.allocate<Cluster>(count);
  if (problem.in_float64()) {
    find_owners<Overlap<double>>(problem, count, clusters, context);
  } else {
    find_owners<Overlap<float>>(problem, count, clusters, context);
  }
  if (problem.weighted)
    launch(accumulate_kernel, context, elementwise_config(rows), problem, clusters);
  launch(finish_kernel, context, elementwise_config(count), problem, count, clusters);
  return count;
}

}  // namespace detection_ops::cuda
