// Copies that convert and transpose, between tensors and the dense blocks that kernels compute on.
#pragma once

#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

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
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      to[r * to_pitch + c] = convert<From, To>(from[r * from_pitch + c]);
    }
  }
}

constexpr int kSquare = 4;

template <typename T>
OPS_INLINE void transpose_square(const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
  if constexpr (OPS_VECTOR_BYTES >= kSquare * sizeof(T)) {
    using V = Vector<T, kSquare>;
    const auto low = [](const V& a, const V& b) { return V{a[0], b[0], a[1], b[1]}; };
    const auto high = [](const V& a, const V& b) { return V{a[2], b[2], a[3], b[3]}; };
    const V r0 = load<V>(from);
    const V r1 = load<V>(from + from_pitch);
    const V r2 = load<V>(from + 2 * from_pitch);
    const V r3 = load<V>(from + 3 * from_pitch);
    store(to, low(low(r0, r2), low(r1, r3)));
    store(to + to_pitch, high(low(r0, r2), low(r1, r3)));
    store(to + 2 * to_pitch, low(high(r0, r2), high(r1, r3)));
    store(to + 3 * to_pitch, high(high(r0, r2), high(r1, r3)));
  } else {
    for (int r = 0; r < kSquare; ++r) {
      for (int c = 0; c < kSquare; ++c) to[c * to_pitch + r] = from[r * from_pitch + c];
    }
  }
}

// to[c][r] = from[r][c]
template <typename T>
void transpose(const T* from, int64_t from_pitch, int rows, int columns, T* to, int64_t to_pitch) {
  if (rows < kSquare || columns < kSquare) {
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; ++c) to[c * to_pitch + r] = from[r * from_pitch + c];
    }
    return;
  }
  // The last square of each axis steps back to overlap its neighbour, which leaves no remainder.
  for (int next_c = 0; next_c < columns; next_c += kSquare) {
    const int c = lesser(next_c, columns - kSquare);
    for (int next_r = 0; next_r < rows; next_r += kSquare) {
      const int r = lesser(next_r, rows - kSquare);
      transpose_square(from + r * from_pitch + c, from_pitch, to + c * to_pitch + r, to_pitch);
    }
  }
}

// Calls `copy(first position, positions, first channel, channels)` on tiles that fit in L1.
constexpr int kTilePositions = 64;
constexpr int kTileChannels = 32;

template <typename Copy>
OPS_INLINE void for_each_tile(int64_t positions, int channels, const Copy& copy) {
  for (int c = 0; c < channels; c += kTileChannels) {
    for (int64_t p = 0; p < positions; p += kTilePositions) {
      copy(p, static_cast<int>(lesser(positions - p, kTilePositions)), c,
           lesser(channels - c, kTileChannels));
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
      copy_rows(source, from.channel_stride, depth, length, tile, kTilePositions);
    } else {
      for (int i = 0; i < depth; ++i) {
        copy_rows(source + i * from.channel_stride, from.position_stride, length, 1,
                  tile + i * kTilePositions, 1);
      }
    }
    transpose(tile, kTilePositions, depth, length, target, channels);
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
      transpose(source, channels, length, depth, tile, kTilePositions);
      copy_rows(tile, kTilePositions, depth, length, target, to.channel_stride);
    }
  });
}

}  // namespace
}  // namespace detection_ops::cpu
