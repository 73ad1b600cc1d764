// Reading and writing several channels of a pixel at once.
#pragma once

#include <algorithm>

#include "core/roi/roi.h"
#include "cuda/common/vector.cuh"
#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// Vectors of channels use 32-bit offsets within one map, which halves the instructions in an inner
// loop. Single channels can be anywhere.
template <int kWidth>
using Offset = std::conditional_t<kWidth == 1, uint64_t, uint32_t>;

// Of a pixel's first channel, in vectors of kWidth.
template <int kWidth>
__device__ __forceinline__ Offset<kWidth> offset_in_vectors(const View4d& maps, unsigned n,
                                                            unsigned y, unsigned x) {
  const auto in_vectors = [](uint64_t stride) {
    return static_cast<Offset<kWidth>>(stride / kWidth);
  };
  return n * in_vectors(maps.stride_n) + y * in_vectors(maps.stride_y) +
         x * in_vectors(maps.stride_x);
}

inline bool fits_32_bits(const View4d& maps) {
  return maps.offset(0, maps.channels, maps.height, maps.width) <= UINT32_MAX;
}

// Whether `maps` is NHWC, with every `width` channels one aligned word.
template <typename T>
bool is_vectorizable(const View4d& maps, int width) {
  const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(maps.data) / sizeof(T));
  return maps.stride_c == 1 &&
         (first | maps.channels | maps.stride_n | maps.stride_y | maps.stride_x) % width == 0;
}

// Whether NhwcReader<T, width> can read every level.
template <typename T>
bool reads_vectors(const Pyramid& features, int width) {
  return std::all_of(features.maps, features.maps + features.levels, [&](const View4d& maps) {
    return is_vectorizable<T>(maps, width) && fits_32_bits(maps);
  });
}

// Reads one vector of adjacent channels, at any pixel of one NHWC map.
template <typename T, int kWidth>
struct NhwcReader {
  const Vec<T, kWidth>* data;
  Offset<kWidth> stride_y;
  Offset<kWidth> stride_x;

  __device__ __forceinline__ static NhwcReader of(const View4d& maps, int n) {
    return {reinterpret_cast<const Vec<T, kWidth>*>(maps.at<T>(n)),
            static_cast<Offset<kWidth>>(static_cast<uint64_t>(maps.stride_y) / kWidth),
            static_cast<Offset<kWidth>>(static_cast<uint64_t>(maps.stride_x) / kWidth)};
  }

  __device__ __forceinline__ NhwcReader moved_to(int vector, unsigned y = 0) const {
    return {opaque(data + (vector + y * stride_y)), stride_y, stride_x};
  }

  // Unless `wanted`, reads nothing and gives zeros.
  __device__ __forceinline__ Vec<T, kWidth> read_if(bool wanted, unsigned y, unsigned x) const {
    return load_if<kWidth>(wanted, data[y * stride_y + x * stride_x].at);
  }
};

// One map with any strides. A vector is kWidth adjacent channels, each moved by itself. The last
// vector overlaps the one before, if the channels do not fill it.
template <typename T, int kWidth>
class StridedAccessor {
 public:
  StridedAccessor() = default;
  __device__ __forceinline__ StridedAccessor(const View4d& maps, int n)
      : data_(maps.at<T>(n)),
        stride_c_(static_cast<Offset<kWidth>>(maps.stride_c)),
        stride_y_(static_cast<Offset<kWidth>>(maps.stride_y)),
        stride_x_(static_cast<Offset<kWidth>>(maps.stride_x)),
        last_start_(maps.channels - kWidth) {}

  __device__ __forceinline__ Offset<kWidth> offset(unsigned vector, unsigned y, unsigned x) const {
    return min(vector * kWidth, last_start_) * stride_c_ + y * stride_y_ + x * stride_x_;
  }

  // Unless `wanted`, reads nothing and gives zeros.
  __device__ __forceinline__ Vec<T, kWidth> read_if(bool wanted, Offset<kWidth> at) const {
    Vec<T, kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values.at[i] = load_if<1>(wanted, channel(at, i)).at[0];
    return values;
  }

  __device__ __forceinline__ void write(Offset<kWidth> at, const Vec<T, kWidth>& values) const {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) store_streaming(channel(at, i), values.at[i]);
  }

 private:
  // One multiply-add from the first channel's address.
  __device__ __forceinline__ T* channel(Offset<kWidth> at, int i) const {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(opaque(data_ + at)) +
                                uint64_t{stride_c_} * (i * sizeof(T)));
  }

  T* data_;
  Offset<kWidth> stride_c_;
  Offset<kWidth> stride_y_;
  Offset<kWidth> stride_x_;
  unsigned last_start_;
};

}  // namespace detection_ops::cuda
