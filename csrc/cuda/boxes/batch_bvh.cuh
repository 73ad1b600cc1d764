// A BVH of two levels over a batch of up to 1,024 candidates, in shared memory. Many kept boxes
// each traverse it, instead of meeting every candidate. Its functions are collective over a full
// block.
#pragma once

#include "core/boxes/bvh.h"
#include "cuda/boxes/nms_warp.cuh"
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

// Each thread brings a candidate, in that order. For some of the `count` boxes, from `first` on
// and `step` apart, calls `suppress(i)` for each thread i whose candidate they overlap.
template <typename Geometry, typename BoxAt, typename Suppress>
__device__ __forceinline__ void for_each_suppressed(const Geometry& overlap,
                                                    const Candidate<Geometry>& own, int64_t first,
                                                    int step, int count, const BoxAt& box_at,
                                                    BoxTile<Geometry>* leaves,
                                                    const Suppress& suppress) {
  using T = typename Candidate<Geometry>::Scalar;
  __shared__ AlignedBox<T> hulls[kWarpSize];
  __shared__ Span hashes[kWarpSize];
  const auto hash_of = [](const Candidate<Geometry>& box) {
    return static_cast<int>(group_hash(box.group, kBatchHashBits));
  };
  leaves[warp_id()].put(lane_id(), own);
  const Bounds<T> bounds =
      warp_reduce(bounds_of(own.broad_phase(overlap), own.box, /*area=*/T{}),
                  [](const Bounds<T>& a, const Bounds<T>& b) { return merge_bounds(a, b); });
  const int last_hash = shuffle(hash_of(own), kWarpSize - 1);
  if (lane_id() == 0) {
    hulls[warp_id()] = {bounds.hull};
    hashes[warp_id()] = {hash_of(own), last_hash + 1};
  }
  __syncthreads();

  for (int64_t i = first; i < count; i += step) {
    const Candidate<Geometry> kept = box_at(i);
    const Box<T> inner = kept.inner_box(overlap);
    const auto nearby = [&](const AlignedBox<T>* boxes, const auto& has_group) {
      unsigned mask = 0;
#pragma unroll 8
      for (int child = 0; child < kWarpSize; ++child) {
        // Lanes start apart, as they read different leaves from the same banks.
        const int j = child ^ lane_id() % 8;
        const AlignedBox<T> box = boxes[j];
        if (has_group(j) & Overlap<T>::overlaps_inner(box.box, inner)) mask |= 1U << j;
      }
      return mask;
    };
    const Span hash = {hash_of(kept), hash_of(kept) + 1};
    for (unsigned nodes = nearby(hulls, [&](int j) { return hashes[j].overlaps(hash); });
         nodes != 0; nodes &= nodes - 1) {
      const int leaf = lowest_bit(nodes);
      const auto has_group = [&](int j) { return leaves[leaf].groups[j] == kept.group; };
      for (unsigned boxes = nearby(leaves[leaf].boxes, has_group); boxes != 0; boxes &= boxes - 1) {
        const int j = lowest_bit(boxes);
        if (leaves[leaf][j].overlaps(overlap, kept)) suppress(leaf * kWarpSize + j);
      }
    }
  }
  __syncthreads();
}

}  // namespace detection_ops::cuda
