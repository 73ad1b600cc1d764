// How blocks or warps that settle boxes side by side tell each other what they have decided.
//
// Each claims a box or a run of 32 at a time, by rank. It waits only for the fates of better boxes,
// which were claimed first, so those who claimed them are running or done.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// A bit for each box of a run. One word, so that both bits of a box arrive together.
struct alignas(8) Fates {
  unsigned kept;
  unsigned settled;

  __device__ __forceinline__ unsigned dropped() const { return settled & ~kept; }
};

class Ledger {
 public:
  using Word = unsigned long long;

  // Its memory must be cleared before use.
  static int words_for(int boxes) { return ceil_div(boxes, kWarpSize) + 1; }

  Ledger(Word* words, int boxes)
      : words_(words), boxes_(boxes), runs_(ceil_div(boxes, kWarpSize)) {}

  __device__ __forceinline__ int runs() const { return runs_; }

  // Each rank makes this call once, in an earlier launch.
  __device__ __forceinline__ void clear_for(int rank) const {
    if (rank % kWarpSize == 0) words_[rank / kWarpSize] = 0;
    if (rank == 0) words_[runs_] = 0;
  }

  // The number of the next box or run. It is past the last if none is left or `enough` boxes are
  // kept. Those counted were all claimed before, so they outrank it.
  __device__ __forceinline__ int claim(int enough) const {
    const bool stop = enough < boxes_ && *static_cast<volatile int*>(&counters().kept) >= enough;
    return stop ? INT32_MAX : atomicAdd(&counters().claimed, 1);
  }

  __device__ __forceinline__ Fates operator[](int run) const {
    return bit_cast<Fates>(Word{static_cast<const volatile Word*>(words_)[run]});
  }

  __device__ __forceinline__ void publish(int run, Fates fates) const {
    atomicOr(&words_[run], bit_cast<Word>(fates));
  }

  __device__ __forceinline__ void finish(int run, unsigned kept) const {
    publish(run, {kept, kWholeWarp});
    atomicAdd(&counters().kept, __popc(kept));
  }

  // Publishes the fate of one box. A kept one is counted only if `claim` will ask.
  __device__ __forceinline__ void settle(int rank, bool kept, int enough) const {
    const unsigned bit = 1U << (rank % kWarpSize);
    publish(rank / kWarpSize, {kept ? bit : 0, bit});
    if (kept && enough < boxes_) atomicAdd(&counters().kept, 1);
  }

 private:
  struct Counters {
    int claimed;
    int kept;
  };

  __device__ __forceinline__ Counters& counters() const {
    return *reinterpret_cast<Counters*>(words_ + runs_);
  }

  Word* words_;
  int boxes_;
  int runs_;
};

}  // namespace detection_ops::cuda
