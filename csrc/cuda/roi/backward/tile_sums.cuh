// A tile's sums in shared memory, and their way to the gradient. Its functions are
// block-collective.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

// Whatever the shape: pixels times vectors of channels.
constexpr int kTileVectors = 2048;

// The tile is kColumns wide, and each pixel has kLanes vectors of kWidth channels.
template <typename T, int kWidth, int kLanes, int kColumns, int kThreads>
class TileSums {
 public:
  using Sum = Vec<Wide<T>, kWidth>;
  static constexpr int kPixels = kTileVectors / kLanes;

  static TileShape shape() {
    return {ceil_log2(kPixels / kColumns), ceil_log2(kColumns), kLanes * kWidth};
  }

  __device__ __forceinline__ TileSums(Sum* memory, const Schedule& schedule, const Task& task)
      : memory_(memory), schedule_(schedule), task_(task) {}

  __device__ __forceinline__ int first_channel() const { return task_.slab * kLanes * kWidth; }

  // An XOR swizzle within each 32 vectors: a warp reads either a pixel's channels or a channel's
  // pairs of pixels without bank conflicts.
  __device__ __forceinline__ Sum& at(unsigned pixel, unsigned lane) const {
    const unsigned i = pixel * kLanes + lane;
    return memory_[i ^ (i / max(2 * kLanes, kWarpSize) % min(2 * kLanes, kWarpSize))];
  }

  // Calls `visit(i, pixel, lane)` for each of this thread's sums, with channels across a warp.
  template <typename Visit>
  __device__ __forceinline__ static void for_each(const Visit& visit) {
    const unsigned thread = unhoisted_thread_id();
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      visit(i, i * (kThreads / kLanes) + thread / kLanes, thread % kLanes);
  }

  __device__ __forceinline__ void clear() const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) memory_[i * kThreads + threadIdx.x] = {};
  }

  // After a barrier. Unless `filled`, the sums are zeros and memory is not read.
  __device__ __forceinline__ void finish(bool filled) const {
    if (task_.split.count > 1) {
      if (!reduce_splits(filled)) return;
      filled = true;
    }
    if (!filled && schedule_.cleared) return;
    task_.tile.maps.stride_c == 1 ? write_nhwc(filled) : write_nchw(filled);
  }

 private:
  static constexpr int kOwn = kTileVectors / kThreads;

  __device__ __forceinline__ int lanes() const {
    return static_cast<unsigned>(task_.tile.maps.channels - first_channel()) / kWidth;
  }

  __device__ __forceinline__ Sum sum_at(bool filled, int pixel, int lane) const {
    return filled ? at(pixel, lane) : Sum{};
  }

  // Returns whether this was the last split, which then has the total.
  __device__ __forceinline__ bool reduce_splits(bool filled) const {
    const int64_t vectors = task_.tile.maps.channels / kWidth;
    const int used = lanes();
    // Calls `visit(i, address)` for each of this thread's sums. Lanes past the last repeat it.
    const auto for_each_in_partial = [&](int split, const auto& visit) {
      const int thread = unhoisted_thread_id();
      auto* at =
          reinterpret_cast<Sum*>(schedule_.partial_of<Wide<T>>(task_, split) + first_channel()) +
          thread / kLanes * vectors + min(thread % kLanes, used - 1);
#pragma unroll
      for (int i = 0; i < kOwn; ++i, at = opaque(at + kThreads / kLanes * vectors)) visit(i, at);
    };
    Sum totals[kOwn];
    for_each([&](int i, int pixel, int lane) { totals[i] = sum_at(filled, pixel, lane); });
    if (threadIdx.x % kLanes < used) {
      for_each_in_partial(task_.split.index, [&](int i, Sum* to) { store(to->at, totals[i]); });
    }
    if (!schedule_.is_last_split(task_)) return false;
#pragma unroll
    for (Sum& total : totals) total = {};
#pragma unroll 1
    for (int split = 0; split < task_.split.count; ++split) {
      for_each_in_partial(split,
                          [&](int i, const Sum* from) { add(totals[i], load_coherent(from)); });
    }
    for_each([&](int i, int pixel, int lane) { at(pixel, lane) = totals[i]; });
    __syncthreads();
    return true;
  }

  // The threads cover a rectangle of the tile, which they move across and then down.
  __device__ __forceinline__ void write_nhwc(bool filled) const {
    constexpr int kAcross = min(kThreads / kLanes, kColumns);
    constexpr int kDown = kThreads / kLanes / kAcross;
    const Tile tile = task_.tile;
    const unsigned thread = unhoisted_thread_id();
    const int lane = thread % kLanes;
    const int left = thread / kLanes % kAcross;
    const int top = thread / kLanes / kAcross;
    if (lane >= lanes()) return;
    T* row = tile.maps.at<T>(tile.image, 0, tile.rows.begin + top, tile.columns.begin + left) +
             first_channel() + lane * kWidth;
#pragma unroll 1
    for (int y = top; y < tile.rows.size(); y += kDown, row += kDown * tile.maps.stride_y) {
      T* to = row;
#pragma unroll
      for (int x = 0; x < kColumns; x += kAcross, to += kAcross * tile.maps.stride_x) {
        const Sum sum = sum_at(filled, y * kColumns + left + x, lane);
        if (left + x < tile.columns.size())
          store_streaming_if(kLanes == kWarpSize, to, narrow_each<T>(sum));
      }
    }
  }

  // A thread takes a pair of pixels, and moves through the lanes and then down.
  __device__ __forceinline__ void write_nchw(bool filled) const {
    constexpr int kPairs = min(kPixels / 2, kThreads);
    constexpr int kDown = 2 * kPairs / kColumns;
    constexpr int kLanesAtOnce = kThreads / kPairs;
    const Tile tile = task_.tile;
    const View4d& maps = tile.maps;
    const unsigned thread = unhoisted_thread_id();
    const int x = 2 * thread % kColumns;
    if (x >= tile.columns.size()) return;
    const int first_lane = thread / kPairs;
    const int used = min(lanes(), kLanes);
    const auto write_pairs = [&](const auto& write) {
#pragma unroll 1
      for (int y = 2 * (thread % kPairs) / kColumns; y < tile.rows.size(); y += kDown) {
        T* to = maps.at<T>(tile.image, first_channel() + first_lane * kWidth, tile.rows.begin + y) +
                tile.columns.begin + x;
#pragma unroll 2
        for (int lane = first_lane; lane < used; lane += kLanesAtOnce) {
          const Sum left = sum_at(filled, y * kColumns + x, lane);
          const Sum right = sum_at(filled, y * kColumns + x + 1, lane);
#pragma unroll
          for (int c = 0; c < kWidth; ++c) {
            write(to, narrow_each<T, 2>({left.at[c], right.at[c]}));
            to =
                opaque(to + (c + 1 < kWidth ? 1 : (kLanesAtOnce - 1) * kWidth + 1) * maps.stride_c);
          }
        }
      }
    };
    if (maps.width * sizeof(T) % kSectorBytes == 0) {
      return write_pairs([](T* to, Vec<T, 2> pair) { store_streaming(to, pair); });
    }
    write_pairs([&](T* to, Vec<T, 2> pair) { store_pair(to, pair, x + 1 < tile.columns.size()); });
  }

  Sum* memory_;
  const Schedule& schedule_;
  const Task& task_;
};

}  // namespace detection_ops::cuda
