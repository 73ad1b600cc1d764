// Top-k by radix selection, a batch at a time, without sorting all the candidates. Everything here
// is collective over a full block.
#pragma once

#include "cuda/boxes/nms_warp.cuh"
#include "cuda/common/block.cuh"

namespace detection_ops::cuda {

// A source's `for_each(visit)` calls `visit(sort_key)` once for each of its candidates, on some
// thread. This one is a list.
template <typename Key>
struct KeyList {
  const SortKey<Key>* keys;
  int size;

  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    block_for_each_load<SortKey<Key>>(
        {0, size}, [&](int i) { return keys[i]; },
        [&](int, SortKey<Key> sort_key) { visit(sort_key); });
  }
};

// Shared memory.
struct RadixSelectStorage {
  int bins[kFullBlock];
  int warp_sums[kWarpSize];
  int pivot_digit;
  int before_pivot;
  int taken;
};

// A cursor in a source: `left` of its candidates are at `from` or after.
template <typename Key>
struct RadixSelect {
  int left;
  SortKey<Key> from = {};

  // Copies the best that are left to `to`, in any order, and returns how many: at most `room`, and
  // at least `fewest` if so many are left.
  template <typename Source>
  __device__ __forceinline__ int take(const Source& source, int fewest, int room, SortKey<Key>* to,
                                      RadixSelectStorage& storage) {
    const SortKey<Key> pivot =
        left <= room ? SortKey<Key>::last() : find_pivot(source, fewest, room, storage);
    __syncthreads();
    if (threadIdx.x == 0) storage.taken = 0;
    __syncthreads();
    source.for_each([&](SortKey<Key> sort_key) {
      if (!(sort_key < from) && sort_key < pivot) to[atomicAdd(&storage.taken, 1)] = sort_key;
    });
    __syncthreads();
    from = pivot;
    left -= storage.taken;
    return storage.taken;
  }

  // A key with from `fewest` to `room` of those left before it. More than `room` must be left.
  // A SortKey is one long integer, and each histogram pass fixes a digit of the pivot, from the
  // top. Two passes are usual. Equal scores take more, as the pivot then falls among their indices.
  template <typename Source>
  __device__ __forceinline__ SortKey<Key> find_pivot(const Source& source, int fewest, int room,
                                                     RadixSelectStorage& storage) const {
    SortKey<Key> pivot = {};
    SortKey<Key> fixed = {};  // a mask
    int before = 0;
    for (int shift = 8 * sizeof(Key) + kIndexBits; before < fewest;) {
      // A digit stays within the score or the index, and may repeat bits that are fixed.
      const bool in_score = shift > kIndexBits;
      shift = max(shift - kDigitBits, in_score ? kIndexBits : 0);
      const auto set_digit = [&](SortKey<Key>& of, uint32_t digit) {
        if (in_score) of.score |= Key{digit} << (shift - kIndexBits);
        if (!in_score) of.index |= digit << shift;
      };

      __syncthreads();
      storage.bins[threadIdx.x] = 0;
      __syncthreads();
      source.for_each([&](SortKey<Key> sort_key) {
        if (sort_key < from || (sort_key.score & fixed.score) != pivot.score ||
            (sort_key.index & fixed.index) != pivot.index) {
          return;
        }
        const Key top = in_score ? sort_key.score >> (shift - kIndexBits) : sort_key.index >> shift;
        atomicAdd(&storage.bins[top % kFullBlock], 1);
      });
      __syncthreads();

      const int own = storage.bins[threadIdx.x];
      const int inclusive = before + block_inclusive_sum(own, storage.warp_sums);
      if (inclusive - own <= room && room < inclusive) {
        storage.pivot_digit = threadIdx.x;
        storage.before_pivot = inclusive - own;
      }
      __syncthreads();
      before = storage.before_pivot;
      set_digit(pivot, storage.pivot_digit);
      set_digit(fixed, kFullBlock - 1);
    }
    return pivot;
  }

 private:
  static constexpr int kDigitBits = 10;
  static constexpr int kIndexBits = 32;
  static_assert(1 << kDigitBits == kFullBlock);
};

// A bitonic sort of the first `size` of `shared`, which it overwrites. Thread i gets the ith best.
template <typename Key>
__device__ __forceinline__ SortKey<Key> block_bitonic_sort(SortKey<Key>* shared, int size) {
  const int place = threadIdx.x;
  SortKey<Key> own = place < size ? shared[place] : SortKey<Key>::last();
  for (int run = 2; run < 2 * size; run *= 2) {
    const auto exchange = [&](int distance, SortKey<Key> other) {
      const bool wants_min = ((place & distance) == 0) == ((place & run) == 0);
      if ((other < own) == wants_min) own = other;
    };
    for (int distance = run / 2; distance >= kWarpSize; distance /= 2) {
      __syncthreads();
      shared[place] = own;
      __syncthreads();
      exchange(distance, shared[place ^ distance]);
    }
    if (place - lane_id() >= 2 * size) continue;  // this warp holds only padding
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      if (distance < run) exchange(distance, shuffle(own, lane_id() ^ distance));
    }
  }
  return own;
}

}  // namespace detection_ops::cuda
