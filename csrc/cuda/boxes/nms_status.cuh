// The status words through which concurrent blocks or warps publish their NMS decisions.
//
// Each claims a box, or a chunk of 32, by an atomic ticket in rank order, as in a decoupled
// look-back scan. It spins only until higher-scored boxes are decided. Those were claimed first, by
// blocks that are resident or done, so forward progress is guaranteed.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// A bit for each box of a chunk. One word, so that both bits of a box are published atomically.
struct alignas(8) ChunkStatus {
  unsigned kept;
  unsigned decided;

  __device__ __forceinline__ unsigned suppressed() const { return decided & ~kept; }
};

class StatusArray {
 public:
  using Word = unsigned long long;

  // Its memory must be cleared before use.
  static int words_for(int boxes) { return ceil_div(boxes, kWarpSize) + 1; }

  StatusArray(Word* words, int boxes)
      : words_(words), boxes_(boxes), chunks_(ceil_div(boxes, kWarpSize)) {}

  __device__ __forceinline__ int chunks() const { return chunks_; }

  // Each rank makes this call once, in an earlier launch.
  __device__ __forceinline__ void clear_for(int rank) const {
    if (rank % kWarpSize == 0) words_[rank / kWarpSize] = 0;
    if (rank == 0) words_[chunks_] = 0;
  }

  // The ticket: the next box or chunk. It is past the last if none is left or `max_kept` boxes are
  // kept. Those counted were all claimed before, so they outrank it.
  __device__ __forceinline__ int claim(int max_kept) const {
    const bool stop =
        max_kept < boxes_ && *static_cast<volatile int*>(&counters().kept) >= max_kept;
    return stop ? INT32_MAX : atomicAdd(&counters().claimed, 1);
  }

  __device__ __forceinline__ ChunkStatus operator[](int chunk) const {
    return bit_cast<ChunkStatus>(Word{static_cast<const volatile Word*>(words_)[chunk]});
  }

  __device__ __forceinline__ void publish(int chunk, ChunkStatus status) const {
    atomicOr(&words_[chunk], bit_cast<Word>(status));
  }

  __device__ __forceinline__ void finish(int chunk, unsigned kept) const {
    publish(chunk, {kept, kFullMask});
    atomicAdd(&counters().kept, __popc(kept));
  }

  // Publishes the status of one box. A kept one is counted only if `claim` will ask.
  __device__ __forceinline__ void decide(int rank, bool kept, int max_kept) const {
    const unsigned bit = 1U << (rank % kWarpSize);
    publish(rank / kWarpSize, {kept ? bit : 0, bit});
    if (kept && max_kept < boxes_) atomicAdd(&counters().kept, 1);
  }

 private:
  struct Counters {
    int claimed;
    int kept;
  };

  __device__ __forceinline__ Counters& counters() const {
    return *reinterpret_cast<Counters*>(words_ + chunks_);
  }

  Word* words_;
  int boxes_;
  int chunks_;
};

}  // namespace detection_ops::cuda
