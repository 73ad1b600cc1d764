// Takes candidates from the best down, a batch at a time, without sorting them all. Everything here
// runs on a whole square block.
#pragma once

#include "cuda/boxes/nms_warp.cuh"
#include "cuda/common/block.cuh"

namespace detection_ops::cuda {

// A source's `for_each(visit)` calls `visit(standing)` once for each of its candidates, on some
// thread. This one is a list.
template <typename Key>
struct StandingList {
  const Standing<Key>* standings;
  int size;

  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    for_each_loaded<Standing<Key>>(
        {0, size}, [&](int i) { return standings[i]; },
        [&](int, Standing<Key> standing) { visit(standing); });
  }
};

// Shared memory.
struct SelectionSpace {
  int bins[kSquareBlock];
  int warp_sums[kWarpSize];
  int cut_digit;
  int before_cut;
  int taken;
};

// How far a source has been taken: `left` of its candidates are at `from` or after.
template <typename Key>
struct Selection {
  int left;
  Standing<Key> from = {};

  // Copies the best that are left to `to`, in any order, and returns how many: at most `room`, and
  // at least half that if so many are left.
  template <typename Source>
  __device__ __forceinline__ int take(const Source& source, int room, Standing<Key>* to,
                                      SelectionSpace& space) {
    const Standing<Key> cut = left <= room ? Standing<Key>::last() : find_cut(source, room, space);
    __syncthreads();
    if (threadIdx.x == 0) space.taken = 0;
    __syncthreads();
    source.for_each([&](Standing<Key> standing) {
      if (!(standing < from) && standing < cut) to[atomicAdd(&space.taken, 1)] = standing;
    });
    __syncthreads();
    from = cut;
    left -= space.taken;
    return space.taken;
  }

 private:
  static constexpr int kDigitBits = 10;
  static constexpr int kIndexBits = 32;
  static_assert(1 << kDigitBits == kSquareBlock);

  // Radix selection. A standing is one long number, and each pass fixes a digit of the cut, from
  // the top. Two passes are usual. Equal scores take more, as the cut then falls among their
  // indices.
  template <typename Source>
  __device__ __forceinline__ Standing<Key> find_cut(const Source& source, int room,
                                                    SelectionSpace& space) const {
    Standing<Key> cut = {};
    Standing<Key> fixed = {};  // a mask
    int before = 0;
    for (int shift = 8 * sizeof(Key) + kIndexBits; before < room / 2;) {
      // A digit stays within the score or the index, and may repeat bits that are fixed.
      const bool in_score = shift > kIndexBits;
      shift = greater(shift - kDigitBits, in_score ? kIndexBits : 0);
      const auto set_digit = [&](Standing<Key>& of, uint32_t digit) {
        if (in_score) of.score |= Key{digit} << (shift - kIndexBits);
        if (!in_score) of.index |= digit << shift;
      };

      __syncthreads();
      space.bins[threadIdx.x] = 0;
      __syncthreads();
      source.for_each([&](Standing<Key> standing) {
        if (standing < from || (standing.score & fixed.score) != cut.score ||
            (standing.index & fixed.index) != cut.index) {
          return;
        }
        const Key top = in_score ? standing.score >> (shift - kIndexBits) : standing.index >> shift;
        atomicAdd(&space.bins[top % kSquareBlock], 1);
      });
      __syncthreads();

      const int own = space.bins[threadIdx.x];
      const int through = before + sum_through_thread(own, space.warp_sums);
      if (through - own <= room && room < through) {
        space.cut_digit = threadIdx.x;
        space.before_cut = through - own;
      }
      __syncthreads();
      before = space.before_cut;
      set_digit(cut, space.cut_digit);
      set_digit(fixed, kSquareBlock - 1);
    }
    return cut;
  }
};

// A bitonic sort of the first `size` of `shared`, which it overwrites. Thread i gets the ith best.
template <typename Key>
__device__ __forceinline__ Standing<Key> sorted_over_block(Standing<Key>* shared, int size) {
  const int place = threadIdx.x;
  Standing<Key> own = place < size ? shared[place] : Standing<Key>::last();
  for (int run = 2; run < 2 * size; run *= 2) {
    const auto exchange = [&](int distance, Standing<Key> other) {
      const bool wants_lesser = ((place & distance) == 0) == ((place & run) == 0);
      if ((other < own) == wants_lesser) own = other;
    };
    for (int distance = run / 2; distance >= kWarpSize; distance /= 2) {
      __syncthreads();
      shared[place] = own;
      __syncthreads();
      exchange(distance, shared[place ^ distance]);
    }
    if (place - lane_index() >= 2 * size) continue;  // this warp holds only padding
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      if (distance < run) exchange(distance, from_lane(own, lane_index() ^ distance));
    }
  }
  return own;
}

}  // namespace detection_ops::cuda
