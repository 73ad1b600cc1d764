// A BVH of two levels over a batch of up to 1,024 candidates, in shared memory. Many kept boxes
// each traverse it, instead of meeting every candidate. Its functions are collective over a full
// block.
#pragma once

#include "core/boxes/bvh.h"
#include "cuda/boxes/nms_warp.cuh"
#include "cuda/boxes/occupancy_grid.cuh"
#include "cuda/boxes/radix_select.cuh"

namespace detection_ops::cuda {

constexpr int kBatchHashBits = 16;

// Thread i gets the thread whose candidate is the i-th by its group's hash, and then in Morton
// order.
template <typename Geometry>
__device__ __forceinline__ int leaf_order(const Geometry& overlap, const GroupedBox<Geometry>& own,
                                          SortKey<uint64_t>* shared) {
  constexpr int kMortonBits = 64 - kBatchHashBits;
  __syncthreads();  // `shared` may have been in other use
  shared[threadIdx.x] = {group_hash(own.group, kBatchHashBits) << kMortonBits |
                             morton_key<kMortonBits>(overlap.of_hulls(), Geometry::hull(own.box)),
                         threadIdx.x};
  return static_cast<int>(block_bitonic_sort(shared, kFullBlock).index);
}

// Each thread brings a candidate, in that order. The `count` boxes are shared among `warps`, of
// which this is one. It calls `suppress(i)` for each thread i whose candidate they overlap.
//
// A warp traverses for one box at a time, with a lane for each child. With a lane for each box,
// their reads of different leaves would conflict in shared memory's banks. But where very many
// boxes are kept, few are near any candidate, and an occupancy grid rejects the rest 32 at a time.
template <typename Geometry, typename BoxAt, typename Suppress>
__device__ __forceinline__ void for_each_suppressed(const Geometry& overlap,
                                                    const Candidate<Geometry>& own, int warp,
                                                    int warps, int count, const BoxAt& box_at,
                                                    BoxTile<Geometry>* leaves,
                                                    const Suppress& suppress) {
  using T = typename Candidate<Geometry>::Scalar;
  __shared__ AlignedBox<T> hulls[kWarpSize];
  __shared__ Span hashes[kWarpSize];
  __shared__ unsigned cells[OccupancyGrid<T>::kWords];
  const auto enclose = [](const Box<T>& box) {
    return warp_reduce(Bounds<T>{box},
                       [](const Bounds<T>& a, const Bounds<T>& b) { return merge_bounds(a, b); })
        .hull;
  };
  const auto hash_of = [](const Candidate<Geometry>& box) {
    return static_cast<int>(group_hash(box.group, kBatchHashBits));
  };
  leaves[warp_id()].put(lane_id(), own);
  const Box<T> hull = enclose(bounds_of(own.broad_phase(overlap), own.box, /*area=*/T{}).hull);
  const int last_hash = shuffle(hash_of(own), kWarpSize - 1);
  if (lane_id() == 0) {
    hulls[warp_id()] = {hull};
    hashes[warp_id()] = {hash_of(own), last_hash + 1};
  }
  block_zero(cells, OccupancyGrid<T>::kWords);
  __syncthreads();

  const Box<T> leaf_hull = hulls[lane_id()].box;
  const Span leaf_hashes = hashes[lane_id()];
  const OccupancyGrid<T> grid(cells, enclose(leaf_hull));
  const bool all_marked = __syncthreads_and(grid.try_mark(own.box));

  const int share = min((count - 1) / warps + 1, kWarpSize);
  for (int64_t first = warp * share; first < count; first += warps * share) {
    const auto boxes = static_cast<int>(min(count - first, share));
    const Candidate<Geometry> loaded = box_at(first + min(lane_id(), boxes - 1));
    const Box<T> loaded_inner = loaded.inner_box(overlap);
    const int loaded_hash = hash_of(loaded);
    const bool is_near = !all_marked || grid.may_overlap(loaded_inner);
    for (unsigned lanes = ballot(lane_id() < boxes && is_near); lanes != 0; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const Box<T> inner = shuffle(loaded_inner, lane);
      const int hash = shuffle(loaded_hash, lane);
      for (unsigned nodes = ballot(leaf_hashes.overlaps({hash, hash + 1}) &
                                   Overlap<T>::overlaps_inner(leaf_hull, inner));
           nodes != 0; nodes &= nodes - 1) {
        const int leaf = lowest_bit(nodes);
        const AlignedBox<T> box = leaves[leaf].boxes[lane_id()];
        const bool nearby = Overlap<T>::overlaps_inner(box.box, inner);
        if (!warp_any(nearby)) continue;
        const Candidate<Geometry> kept = shuffle(loaded, lane);
        if (nearby && leaves[leaf][lane_id()].overlaps(overlap, kept)) {
          suppress(leaf * kWarpSize + lane_id());
        }
      }
    }
  }
  __syncthreads();
}

}  // namespace detection_ops::cuda
