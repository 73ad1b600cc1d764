// Copies that convert and transpose, between tensors and the dense blocks that kernels compute on.
#include "cpu/simd/copy.h"

#if OPS_VECTOR_BYTES <= OPS_MAX_VECTOR_BYTES

#include "cpu/common/tuning.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

using tuning::kTileChannels;
using tuning::kTilePositions;

template <typename From, typename To>
OPS_INLINE To convert(From value) {
  return narrow<To>(widen(value));
}

// to[r][c] = from[r][c]
template <typename From, typename To>
void copy_rows(const From* __restrict from, int64_t from_pitch, int64_t rows, int64_t columns,
               To* __restrict to, int64_t to_pitch) {
  if (from_pitch == columns && to_pitch == columns) {
    columns *= rows;
    rows = 1;
  }
  const auto copy = [&](int64_t length) OPS_INLINE_LAMBDA {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < length; ++c) {
        to[r * to_pitch + c] = convert<From, To>(from[r * from_pitch + c]);
      }
    }
  };
  // A constant length spares each pixel of a block a call to memcpy.
  columns == tuning::kUnrolledRowLength ? copy(tuning::kUnrolledRowLength) : copy(columns);
}

// Transposes the 4 x 4 square in each 128-bit lane of these rows, within which shuffles are cheap.
template <int kLanes, typename V>
OPS_INLINE void transpose_quads(V* rows) {
  const auto low = [](const V& a, const V& b) {
    if constexpr (kLanes == 4) return shuffled<0, 4, 1, 5>(a, b);
    if constexpr (kLanes == 8) return shuffled<0, 8, 1, 9, 4, 12, 5, 13>(a, b);
  };
  const auto high = [](const V& a, const V& b) {
    if constexpr (kLanes == 4) return shuffled<2, 6, 3, 7>(a, b);
    if constexpr (kLanes == 8) return shuffled<2, 10, 3, 11, 6, 14, 7, 15>(a, b);
  };
  const V even[] = {low(rows[0], rows[2]), high(rows[0], rows[2])};
  const V odd[] = {low(rows[1], rows[3]), high(rows[1], rows[3])};
  rows[0] = low(even[0], odd[0]);
  rows[1] = high(even[0], odd[0]);
  rows[2] = low(even[1], odd[1]);
  rows[3] = high(even[1], odd[1]);
}

template <int kSide, typename T>
OPS_INLINE void transpose_square(const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
  if constexpr (OPS_VECTOR_BYTES >= kSide * sizeof(T)) {
    using V = Vector<T, kSide>;
    V rows[kSide];
    OPS_UNROLL
    for (int r = 0; r < kSide; ++r) rows[r] = load<V>(from + r * from_pitch);
    transpose_quads<kSide>(rows);
    if constexpr (kSide == 8) transpose_quads<kSide>(rows + 4);
    OPS_UNROLL
    for (int r = 0; r < 4; ++r) {
      if constexpr (kSide == 8) {
        store(to + r * to_pitch, shuffled<0, 1, 2, 3, 8, 9, 10, 11>(rows[r], rows[r + 4]));
        store(to + (r + 4) * to_pitch, shuffled<4, 5, 6, 7, 12, 13, 14, 15>(rows[r], rows[r + 4]));
      } else {
        store(to + r * to_pitch, rows[r]);
      }
    }
  } else {
    for (int r = 0; r < kSide; ++r) {
      for (int c = 0; c < kSide; ++c) to[c * to_pitch + r] = from[r * from_pitch + c];
    }
  }
}

// to[c][r] = from[r][c]
template <typename T>
OPS_INLINE void transpose(const T* from, int64_t from_pitch, int rows, int columns, T* to,
                          int64_t to_pitch) {
  constexpr int kSide = OPS_VECTOR_BYTES >= 8 * sizeof(T) ? 8 : 4;
  if (rows < kSide || columns < kSide) {
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; ++c) to[c * to_pitch + r] = from[r * from_pitch + c];
    }
    return;
  }
  // The last square of each axis steps back to overlap its neighbour, which leaves no remainder.
  for (int next_c = 0; next_c < columns; next_c += kSide) {
    const int c = min(next_c, columns - kSide);
    for (int next_r = 0; next_r < rows; next_r += kSide) {
      const int r = min(next_r, rows - kSide);
      transpose_square<kSide>(from + r * from_pitch + c, from_pitch, to + c * to_pitch + r,
                              to_pitch);
    }
  }
}

// Calls `copy(first position, positions, first channel, channels)` on tiles that fit in L1. Each
// few channels go on for a long stretch, as the hardware prefetcher tracks only a few streams.
template <typename Copy>
OPS_INLINE void for_each_tile(int64_t positions, int channels, const Copy& copy) {
  // Short planes, such as an ROI's bins, fill a tile with more channels.
  const auto folds = static_cast<int>(kTilePositions / clamp(positions, 1, kTilePositions));
  const int depth = folds * kTileChannels;
  const int stretch =
      ceil_div(tuning::kTransposeL2Values / kTilePositions, channels) * kTilePositions;
  for (int64_t first = 0; first < positions; first += stretch) {
    const int64_t last = min(first + stretch, positions);
    for (int next = 0; next < channels; next += depth) {
      // The last few channels step back, to make up whole squares.
      const int c = clamp(channels - kTileChannels, 0, next);
      for (int64_t p = first; p < last; p += kTilePositions) {
        copy(p, static_cast<int>(min(last - p, kTilePositions)), c, min(depth, channels - c));
      }
    }
  }
}

template <typename T>
void pack(Matrix<const T> from, int64_t positions, int channels, Wide<T>* to) {
  if (from.channel_stride == 1 || channels == 1) {
    return copy_rows(from.data, from.position_stride, positions, channels, to, channels);
  }
  for_each_tile(positions, channels, [&](int64_t p, int length, int c, int depth) {
    const T* source = from.data + p * from.position_stride + c * from.channel_stride;
    Wide<T>* target = to + p * channels + c;
    if constexpr (std::is_same_v<T, Wide<T>>) {
      if (from.position_stride == 1) {
        return transpose(source, from.channel_stride, depth, length, target, channels);
      }
    }
    Wide<T> tile[kTileChannels * kTilePositions];
    if (from.position_stride == 1) {
      copy_rows(source, from.channel_stride, depth, length, tile, length);
    } else {
      for (int i = 0; i < depth; ++i) {
        copy_rows(source + i * from.channel_stride, from.position_stride, length, 1,
                  tile + i * length, 1);
      }
    }
    transpose(tile, length, depth, length, target, channels);
  });
}

// `to` is part of a dense tensor, so one of its strides is 1.
template <typename T>
void unpack(const Wide<T>* from, int64_t positions, int channels, Matrix<T> to) {
  if (to.channel_stride == 1 || channels == 1) {
    return copy_rows(from, channels, positions, channels, to.data, to.position_stride);
  }
  for_each_tile(positions, channels, [&](int64_t p, int length, int c, int depth) {
    const Wide<T>* source = from + p * channels + c;
    T* target = to.data + p + c * to.channel_stride;
    if constexpr (std::is_same_v<T, Wide<T>>) {
      transpose(source, channels, length, depth, target, to.channel_stride);
    } else {
      Wide<T> tile[kTileChannels * kTilePositions];
      transpose(source, channels, length, depth, tile, length);
      copy_rows(tile, length, depth, length, target, to.channel_stride);
    }
  });
}

template <typename T>
constexpr CopyKernels<T> kKernels = {pack<T>, unpack<T>};

}  // namespace

template <>
const CopySimd& simd_table_for<CopySimd, OPS_VECTOR_BYTES>() {
  static constexpr CopySimd kTable = {kKernels<Float16>, kKernels<BFloat16>, kKernels<float>,
                                      kKernels<double>};
  return kTable;
}

}  // namespace detection_ops::cpu

#endif
