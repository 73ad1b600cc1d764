// A thread's share of ROIAlign's gradient, in registers: a quad of 2 x 2 pixels, for a few
// channels.
#pragma once

#include "cuda/common/vector.cuh"
#include "cuda/roi/backward/roi_align.cuh"
#include "cuda/roi/backward/schedule.cuh"

namespace detection_ops::cuda {

constexpr int kQuadThreadBits = 8;
constexpr int kQuadThreads = 1 << kQuadThreadBits;

// The quads that a block holds at once are a strip. A tile is a stack of strips.
struct StripShape {
  int lane_bits;    // the threads that share a quad, and take turns along the channels
  int across_bits;  // quads

  OPS_INLINE int quad_bits() const { return kQuadThreadBits - lane_bits; }
  OPS_INLINE int down_bits() const { return quad_bits() - across_bits; }
};

struct QuadPlace {
  int y;  // in quads, within the tile
  int x;
  int lane;

  __device__ __forceinline__ static QuadPlace of(const StripShape& shape, int strip, int quad,
                                                 int lane) {
    return {(strip << shape.down_bits()) + (quad >> shape.across_bits),
            quad & ((1 << shape.across_bits) - 1), lane};
  }

  // This thread's, while it sums.
  __device__ __forceinline__ static QuadPlace own(const StripShape& shape, int strip) {
    const int thread = unhoisted_thread_id();
    return of(shape, strip, thread >> shape.lane_bits, thread & ((1 << shape.lane_bits) - 1));
  }
};

// Its channels are vectors of kWidth adjacent ones.
template <typename T, int kWidth>
class Quad {
 public:
  using W = Wide<T>;
  static constexpr int kChannels = 16 / sizeof(W);
  static constexpr int kVectors = kChannels / kWidth;
  // The shared memory that `write` needs for NCHW.
  static constexpr int kTransposeBytes = kQuadThreads * kQuadPixels * kChannels * sizeof(T);

  struct Values {
    Vec<T, kWidth> at[kVectors];
  };

  __device__ __forceinline__ Quad(const StripShape& shape, const Task& task, int strip)
      : shape_(shape), task_(task), strip_(strip) {}

  __device__ __forceinline__ QuadPlace place() const { return QuadPlace::own(shape_, strip_); }

  // The first channel of one of a lane's vectors.
  __device__ __forceinline__ int channel_of(int lane, int vector) const {
    return (((task_.slab * kVectors + vector) << shape_.lane_bits) + lane) * kWidth;
  }

  // A zero weight is skipped, or an infinite gradient would spread to pixels that it never read.
  __device__ __forceinline__ void add(const Vec<W, 2>& down, const Vec<W, 2>& across,
                                      const Values& values) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const Vec<W, kWidth> wide = widen_words(values.at[i]);
#pragma unroll
      for (int pixel = 0; pixel < kQuadPixels; ++pixel) {
        const W weight = down.at[pixel / 2] * across.at[pixel % 2];
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          W& sum = sums_[pixel][i].at[c];
          sum = weight != 0 ? fma(weight, wide.at[c], sum) : sum;
        }
      }
    }
  }

  __device__ __forceinline__ void write_partial(W* partial) const {
    for_each_channel(partial, [&](Vec<W, kQuadPixels>* to, int vector, int element) {
      Vec<W, kQuadPixels> values;
#pragma unroll
      for (int i = 0; i < kQuadPixels; ++i) values.at[i] = sums_[i][vector].at[element];
      store(to->at, values);
    });
  }

  __device__ __forceinline__ void add_partial(W* partial) {
    for_each_channel(partial, [&](const Vec<W, kQuadPixels>* from, int vector, int element) {
      const Vec<W, kQuadPixels> values = load_coherent(from);
#pragma unroll
      for (int i = 0; i < kQuadPixels; ++i) sums_[i][vector].at[element] += values.at[i];
    });
  }

  // Block-collective. It may skip what no thread `wants` written.
  __device__ __forceinline__ void write(bool wants, uint4* shared) const {
    const bool nhwc = task_.tile.maps.stride_c == 1;
    const bool transposes = !nhwc && shape_.lane_bits > 0;
    if (!(transposes ? __syncthreads_or(wants) : warp_any(wants))) return;
    if (nhwc) return write_nhwc();
    Planar planar;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
#pragma unroll
      for (int pixel = 0; pixel < kQuadPixels; ++pixel) {
        planar.at[c][pixel / 2].at[pixel % 2] = narrow<T>(sums_[pixel][c / kWidth].at[c % kWidth]);
      }
    }
    // For coalesced stores, adjacent threads must hold adjacent quads.
    const int thread = unhoisted_thread_id();
    const int quad = thread & ((1 << shape_.quad_bits()) - 1);
    const int lane = thread >> shape_.quad_bits();
    if (transposes) planar = exchange(planar, thread, (quad << shape_.lane_bits) + lane, shared);
    write_nchw(planar, QuadPlace::of(shape_, strip_, quad, lane));
  }

 private:
  struct Planar {
    Vec<T, 2> at[kChannels][2];
  };

  // A partial is [quad][element of a vector][vector][pixel].
  template <typename Visit>
  __device__ __forceinline__ void for_each_channel(W* partial, const Visit& visit) const {
    const QuadPlace own = place();
    const int channels = task_.tile.maps.channels;
    auto* quad = reinterpret_cast<Vec<W, kQuadPixels>*>(partial) +
                 int64_t{(own.y << shape_.across_bits) + own.x} * channels;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int channel = channel_of(own.lane, i);
      if (channel >= channels) break;
#pragma unroll
      for (int element = 0; element < kWidth; ++element) {
        visit(quad + element * (channels / kWidth) + channel / kWidth, i, element);
      }
    }
  }

  // Block-collective. Gives the `planar` of another thread. An XOR swizzle avoids bank conflicts.
  __device__ __forceinline__ Planar exchange(const Planar& planar, int own, int other,
                                             uint4* shared) const {
    constexpr int kWords = sizeof(Planar) / sizeof(uint4);
    const auto swizzled = [&](int thread) {
      return shared + (thread ^ (thread >> max(shape_.lane_bits, 3) & 7));
    };
    auto words = bit_cast<Vec<uint4, kWords>>(planar);
#pragma unroll
    for (int i = 0; i < kWords; ++i) swizzled(own)[i * kQuadThreads] = words.at[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWords; ++i) words.at[i] = swizzled(other)[i * kQuadThreads];
    return bit_cast<Planar>(words);
  }

  __device__ __forceinline__ void write_nhwc() const {
    const Tile tile = task_.tile;
    const QuadPlace own = place();
#pragma unroll
    for (int pixel = 0; pixel < kQuadPixels; ++pixel) {
      const int y = tile.rows.begin + 2 * own.y + pixel / 2;
      const int x = tile.columns.begin + 2 * own.x + pixel % 2;
      if (y >= tile.rows.end || x >= tile.columns.end) continue;
      T* to = tile.maps.at<T>(tile.image, 0, y, x);
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const int channel = channel_of(own.lane, i);
        if (channel >= tile.maps.channels) break;
        store(to + channel, narrow_each<T>(sums_[pixel][i]));
      }
    }
  }

  __device__ __forceinline__ void write_nchw(const Planar& planar, const QuadPlace& own) const {
    const Tile tile = task_.tile;
    const View4d& maps = tile.maps;
    const int y = tile.rows.begin + 2 * own.y;
    const int x = tile.columns.begin + 2 * own.x;
    if (y >= tile.rows.end || x >= tile.columns.end) return;
    const bool both = x + 1 < tile.columns.end;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int channel = channel_of(own.lane, i);
      if (channel >= maps.channels) break;
      T* to = maps.at<T>(tile.image, channel, y) + x;
#pragma unroll
      for (int c = i * kWidth; c < (i + 1) * kWidth; ++c, to += maps.stride_c) {
        store_pair(to, planar.at[c][0], both);
        if (y + 1 < tile.rows.end) store_pair(to + maps.stride_y, planar.at[c][1], both);
      }
    }
  }

  const StripShape& shape_;
  const Task& task_;
  int strip_;
  Vec<W, kWidth> sums_[kQuadPixels][kVectors] = {};
};

}  // namespace detection_ops::cuda
