// Greedy NMS within one full block, on batches of upright boxes that come sorted, a thread each.
#pragma once

#include "cuda/boxes/nms_warp.cuh"
#include "cuda/common/block.cuh"
#include "cuda/common/workspace.h"

namespace detection_ops::cuda {

// Shared memory.
template <typename Geometry>
struct BlockNmsStorage {
  BoxTile<Geometry> boxes[kWarpSize];
  uint32_t indices[kFullBlock];
  unsigned suppressor_mask[kWarpSize];
  int warp_sums[kWarpSize];
};

// The kept boxes of each of some images. It tests candidates against those alone, which is less
// work than a bitmask of all pairs, but serial.
template <typename Geometry>
class BlockNms {
 public:
  using Storage = BlockNmsStorage<Geometry>;

  void reserve(Workspace& workspace, int64_t images, int /*max_batch*/, int max_kept,
               bool grouped) {
    room_ = max_kept;
    workspace.add(boxes_.boxes, images * room_);
    workspace.add(boxes_.groups, grouped ? images * room_ : 0);
    workspace.add(indices_, images * room_);
  }

  __device__ __forceinline__ BlockNms of(int64_t image) const {
    BlockNms own = *this;
    own.first_ = image * room_;
    return own;
  }

  __device__ __forceinline__ uint32_t index_at(int place) const { return indices_[first_ + place]; }

  // Each step compacts the surviving candidates, decides the first 32 and tests the others against
  // those. Most are suppressed early, so there are few steps, and later ones use few warps.
  __device__ __forceinline__ void process_batch(const Geometry& overlap,
                                                const GroupedBox<Geometry>& box, uint32_t index,
                                                bool alive, int& count, Storage& storage) const {
    Candidate<Geometry> candidate = {box.box, box.group};
    auto inner = candidate.inner_box(overlap);
    const auto survives = [&](const BoxTile<Geometry>& tile, unsigned lanes) {
      return tile.suppressors_of(overlap, candidate, inner, boxes_.grouped(), alive ? lanes : 0) ==
             0;
    };
    __syncthreads();  // `storage` may have been in other use
    for (int begin = 0; begin < count; begin += kFullBlock) {
      const int i = begin + threadIdx.x;
      storage.boxes[warp_id()].put(lane_id(),
                                   i < count ? boxes_[first_ + i] : Candidate<Geometry>::absent());
      __syncthreads();
      const int warps = ceil_div(min(count - begin, kFullBlock), kWarpSize);
      for (int warp = 0; warp < warps; ++warp) alive &= survives(storage.boxes[warp], kFullMask);
      __syncthreads();
    }

    const BoxTile<Geometry>& head = storage.boxes[0];
    while (count < room_) {
      const int size = compact(candidate, index, alive, storage);
      if (size == 0) break;
      const unsigned suppressor_mask = ballot(lane_id() < warp_id() && warp_id() < size &&
                                              head[warp_id()].overlaps(overlap, head[lane_id()]));
      if (lane_id() == 0) storage.suppressor_mask[warp_id()] = suppressor_mask;
      __syncthreads();

      const unsigned kept = warp_greedy_nms(lane_id() < size, storage.suppressor_mask[lane_id()]);
      alive = warp_id() > 0 && threadIdx.x < size;
      if (warp_any(alive)) {
        inner = candidate.inner_box(overlap);
        alive &= survives(head, kept);
      }
      const int place = count + __popc(kept & lanemask_lt());
      if (warp_id() == 0 && lane_bit(kept) && place < room_) {
        boxes_.put(first_ + place, candidate.whole());
        indices_[first_ + place] = index;
      }
      count = min(count + __popc(kept), room_);
    }
  }

 private:
  // Compacts the surviving candidates, in order, into the first threads. Returns how many.
  __device__ __forceinline__ static int compact(Candidate<Geometry>& candidate, uint32_t& index,
                                                bool alive, BlockNmsStorage<Geometry>& storage) {
    const int place = block_inclusive_sum(alive, storage.warp_sums) - 1;
    if (alive) {
      storage.boxes[place / kWarpSize].put(place % kWarpSize, candidate);
      storage.indices[place] = index;
    }
    const int size = __syncthreads_count(alive);
    candidate = storage.boxes[warp_id()][lane_id()];
    index = storage.indices[threadIdx.x];
    return size;
  }

  BoxList<Geometry> boxes_ = {};
  uint32_t* indices_ = nullptr;  // as the caller knows the candidates
  int room_ = 0;
  int64_t first_ = 0;
};

}  // namespace detection_ops::cuda
