// Greedy NMS of a sorted batch of up to 1,024 candidates, after the boxes kept from earlier
// batches.
//
// Any number of warps fill in the overlap bitmask, a tile of 32 x 32 pairs at a time. Then one full
// block, with a thread for each candidate, resolves it a chunk of 32 at a time. The kept boxes are
// more such tiles while they are few, and then go through batch_bvh.cuh.
#pragma once

#include "cuda/boxes/batch_bvh.cuh"
#include "cuda/common/workspace.h"

namespace detection_ops::cuda {

// The memory of each of some images.
template <typename Geometry>
class BitmaskNms {
 public:
  union Storage {
    BoxTile<Geometry> tiles[kWarpSize];
    SortKey<uint64_t> leaf_keys[kFullBlock];
  };

  void reserve(Workspace& workspace, int64_t images, int max_batch, int max_kept, bool grouped) {
    const int chunks = ceil_div(max_batch, kWarpSize);
    batch_room_ = chunks * kWarpSize;
    box_room_ = batch_room_ + max_kept;
    order_room_ = max_kept > tuning::kBatchBvhMinKept ? kFullBlock : 0;
    word_room_ = (tiles_before(chunks) + 1) * kWarpSize + order_room_;
    workspace.add(boxes_.boxes, images * box_room_);
    workspace.add(boxes_.groups, grouped ? images * box_room_ : 0);
    workspace.add(words_, images * word_room_);
  }

  __device__ __forceinline__ BitmaskNms of(int64_t image) const {
    BitmaskNms own = *this;
    own.boxes_.boxes += image * box_room_;
    if (boxes_.grouped()) own.boxes_.groups += image * box_room_;
    own.words_ += image * word_room_;
    return own;
  }

  __device__ __forceinline__ static int tiles_for(int size, int kept) {
    const int chunks = ceil_div(size, kWarpSize);
    return tiles_before(chunks) + chunks * min(ceil_div(kept, kWarpSize), 1 << 20);
  }

  // Each thread of the block brings a candidate, or an absent one.
  __device__ __forceinline__ void start_batch(const Geometry& overlap,
                                              const GroupedBox<Geometry>& candidate, int kept,
                                              Storage& storage) const {
    if (threadIdx.x < batch_room_) boxes_.put(threadIdx.x, candidate);
    if (threadIdx.x < kWarpSize) suppressed()[threadIdx.x] = 0;
    if (uses_bvh(kept)) order()[threadIdx.x] = leaf_order(overlap, candidate, storage.leaf_keys);
  }

  // Block-collective, for one of some `blocks`.
  __device__ __forceinline__ void find_overlaps(const Geometry& overlap, int size, int kept,
                                                int block, int blocks, Storage& storage) const {
    // Adjacent warps go to different blocks, so that a small job still spreads over the GPU.
    const int warp = warp_id() * blocks + block;
    if (uses_bvh(kept)) {
      for_each_suppressed(
          overlap, boxes_[order()[threadIdx.x]], warp, blocks * kWarpSize, kept,
          [&](int64_t i) { return boxes_[batch_room_ + i]; }, storage.tiles,
          [&](int i) {
            atomicOr(&suppressed()[order()[i] / kWarpSize], 1U << order()[i] % kWarpSize);
          });
    }
    test_tiles(overlap, size, uses_bvh(kept) ? 0 : kept, warp, blocks * kWarpSize,
               storage.tiles[warp_id()]);
  }

  // Block-collective. Adds the survivors to the `kept` boxes, up to `max_kept`. Returns the place
  // of this thread's, which is at least `max_kept` if it has none.
  __device__ __forceinline__ int resolve(int size, int max_kept, int& kept) const {
    __shared__ unsigned keep_masks[kWarpSize];
    bool alive = threadIdx.x < size && !lane_bit(suppressed()[warp_id()]);
    unsigned masks[kWarpSize];
#pragma unroll
    for (int other = 0; other < kWarpSize; ++other) {
      masks[other] = alive && other <= warp_id() ? suppressors(warp_id(), other) : 0;
    }
    int chunks = 0;
    int total = kept;
#pragma unroll
    for (int chunk = 0; chunk < kWarpSize; ++chunk) {
      if (chunk * kWarpSize >= size || total >= max_kept) break;
      if (warp_id() == chunk) {
        const unsigned own = warp_greedy_nms(alive, masks[chunk]);
        if (lane_id() == 0) keep_masks[chunk] = own;
      }
      __syncthreads();
      alive &= (masks[chunk] & keep_masks[chunk]) == 0;
      total += __popc(keep_masks[chunk]);
      ++chunks;
    }
    const int place = compacted_index(lane_id() < chunks ? keep_masks[lane_id()] : 0, kept);
    kept = min(kept, max_kept);
    if (place < max_kept) boxes_.put(int64_t{batch_room_} + place, boxes_.whole(threadIdx.x));
    return place;
  }

 private:
  __device__ __forceinline__ static bool uses_bvh(int kept) {
    return kept >= tuning::kBatchBvhMinKept;
  }

  // Warp-collective, for one of at least 32 `warps`. It keeps to one chunk of the batch.
  __device__ __forceinline__ void test_tiles(const Geometry& overlap, int size, int kept, int warp,
                                             int warps, BoxTile<Geometry>& tile) const {
    const int chunks = ceil_div(size, kWarpSize);
    const int step = warps / chunks;
    const int chunk = warp % chunks;
    // The kept boxes' tiles come first, with negative numbers.
    const int first = warp / chunks - ceil_div(kept, kWarpSize);
    if (warp >= step * chunks || first > chunk) return;
    const auto box_in = [&](int other) {
      const int i = (other < 0 ? ~other : other) * kWarpSize + lane_id();
      if (other > chunk || (other < 0 && i >= kept)) return Candidate<Geometry>::absent();
      return boxes_[other < 0 ? int64_t{batch_room_} + i : i];
    };
    const Candidate<Geometry> candidate = box_in(chunk);
    Candidate<Geometry> next = box_in(first);
    const auto inner = candidate.inner_box(overlap);
    bool alive = true;
    for (int other = first; other <= chunk; other += step) {
      __syncwarp();
      tile.put(lane_id(), next);
      __syncwarp();
      next = box_in(other + step);
      const unsigned wanted = !alive ? 0 : other == chunk ? lanemask_lt() : kFullMask;
      const unsigned found =
          tile.suppressors_of(overlap, candidate, inner, boxes_.grouped(), wanted);
      if (other < 0) {
        alive &= found == 0;
      } else {
        suppressors(chunk, other) = found;
      }
    }
    const unsigned lanes = ballot(!alive);
    if (lane_id() == 0 && lanes != 0) atomicOr(&suppressed()[chunk], lanes);
  }

  // Only the lower triangle is stored.
  OPS_INLINE static int tiles_before(int chunk) { return chunk * (chunk + 1) / 2; }

  // For each chunk, the candidates that a kept box suppresses.
  __device__ __forceinline__ unsigned* suppressed() const { return words_; }

  // The batch in the order of its BVH's leaves.
  __device__ __forceinline__ unsigned* order() const { return words_ + word_room_ - order_room_; }

  // The candidates of chunk `other` that would suppress this lane's.
  __device__ __forceinline__ unsigned& suppressors(int chunk, int other) const {
    return words_[(1 + tiles_before(chunk) + other) * kWarpSize + lane_id()];
  }

  BoxList<Geometry> boxes_ = {};  // the batch, and then the kept boxes
  unsigned* words_ = nullptr;
  int batch_room_ = 0;
  int box_room_ = 0;
  int word_room_ = 0;
  int order_room_ = 0;
};

}  // namespace detection_ops::cuda
