// Greedy NMS within one square block, on candidates that come in order, a thread each.
#pragma once

#include "cuda/boxes/nms_warp.cuh"
#include "cuda/common/block.cuh"

namespace detection_ops::cuda {

// Shared memory.
template <typename T>
struct SettlingSpace {
  Rivals<T> boxes[kWarpSize];
  uint32_t indices[kSquareBlock];
  unsigned droppers[kWarpSize];
  int warp_sums[kWarpSize];
};

// The boxes that one block has kept, among the lists of all blocks.
template <typename T>
class KeptBoxes {
 public:
  KeptBoxes(int64_t lists, int room, bool grouped, Context& context)
      : boxes_(BoxList<T>::allocate(lists * room, grouped, context)),
        indices_(context.allocate<uint32_t>(lists * room)),
        room_(room) {}

  __device__ __forceinline__ void move_to(int list) { first_ = int64_t{list} * room_; }
  __device__ __forceinline__ int count() const { return count_; }
  __device__ __forceinline__ bool full() const { return count_ == room_; }
  __device__ __forceinline__ uint32_t index_at(int place) const { return indices_[first_ + place]; }

  // Each step packs the candidates that are still alive, settles the first 32 and tests the others
  // against those. Most are dropped early, so there are few steps, and later ones use few warps.
  __device__ __forceinline__ void settle(const Overlap<T>& overlap, Candidate<T> candidate,
                                         uint32_t index, bool alive, SettlingSpace<T>& space) {
    Box<T> core = overlap.core_of(candidate.box);
    const auto survives = [&](const Rivals<T>& rivals, unsigned lanes) {
      return rivals.dropping(overlap, candidate, core, boxes_.grouped(), alive ? lanes : 0) == 0;
    };
    __syncthreads();  // `space` may have been in other use
    for (int begin = 0; begin < count_; begin += kSquareBlock) {
      const int i = begin + threadIdx.x;
      space.boxes[warp_index()].put(lane_index(),
                                    i < count_ ? boxes_[first_ + i] : Candidate<T>::absent());
      __syncthreads();
      const int warps = ceil_div(lesser(count_ - begin, kSquareBlock), kWarpSize);
      for (int warp = 0; warp < warps; ++warp) alive &= survives(space.boxes[warp], kWholeWarp);
      __syncthreads();
    }

    const Rivals<T>& leaders = space.boxes[0];
    while (!full()) {
      const int size = pack(candidate, index, alive, space);
      if (size == 0) break;
      const unsigned droppers =
          lanes_where(lane_index() < warp_index() && warp_index() < size &&
                      leaders[warp_index()].clashes(overlap, leaders[lane_index()]));
      if (lane_index() == 0) space.droppers[warp_index()] = droppers;
      __syncthreads();

      const unsigned kept = settle_warp(lane_index() < size, space.droppers[lane_index()]);
      alive = warp_index() > 0 && threadIdx.x < size;
      if (any_lane(alive)) {
        core = overlap.core_of(candidate.box);
        alive &= survives(leaders, kept);
      }
      const int place = count_ + __popc(kept & lower_lanes());
      if (warp_index() == 0 && has_lane(kept) && place < room_) {
        boxes_.put(first_ + place, candidate);
        indices_[first_ + place] = index;
      }
      count_ = lesser(count_ + __popc(kept), room_);
    }
  }

 private:
  // Moves the live candidates, in order, to the first threads and places. Returns how many.
  __device__ __forceinline__ static int pack(Candidate<T>& candidate, uint32_t& index, bool alive,
                                             SettlingSpace<T>& space) {
    const int place = sum_through_thread(alive, space.warp_sums) - 1;
    if (alive) {
      space.boxes[place / kWarpSize].put(place % kWarpSize, candidate);
      space.indices[place] = index;
    }
    const int size = __syncthreads_count(alive);
    candidate = space.boxes[warp_index()][lane_index()];
    index = space.indices[threadIdx.x];
    return size;
  }

  BoxList<T> boxes_;
  uint32_t* indices_;  // as the caller knows the candidates
  int room_;
  int64_t first_ = 0;
  int count_ = 0;
};

}  // namespace detection_ops::cuda
