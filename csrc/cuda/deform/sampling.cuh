// The one problem that the kernels solve for both ops, in attention's terms:
//
//   attention      convolution
//   head           offset group
//   query          output pixel
//   point          tap
//   row            a query's sum over its points, or a tap's column
//
// Where the samples lie is up to an `Op`, which has:
//
//   kSumsPoints
//   query(place)                           what its points have in common
//   read<W>(query, point)                  a RawSample
//   locate(raw, query, point, level)       a Sample
//   wants_gradients()
//   write(gradient, query, point, level)   a SampleGradient
#pragma once

#include "core/deform/problems.h"
#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/deform/variants.h"

namespace detection_ops::cuda {

// A query or a pixel, of one head.
struct Place {
  int image;
  int head;
  int index;
};

template <typename W>
struct RawSample {
  W y;
  W x;
  W weight;
};

// A lane's channels of each pixel or row. Those of vectors are under 4 GiB apart, so that an
// address takes one instruction.
template <typename T, int kWidth>
class StridedRows {
 public:
  __device__ __forceinline__ StridedRows(const T* first, int64_t stride)
      : first_(opaque(reinterpret_cast<const char*>(first))),
        pitch_(opaque(static_cast<Pitch>(stride * int64_t{sizeof(T)}))) {}

  // A negative `index` reads nothing, and gives zeros.
  __device__ __forceinline__ Vec<T, kWidth> load(int index) const {
    const char* from = first_ + int64_t{static_cast<uint32_t>(index)} * pitch_;
    return load_if<kWidth>(index >= 0, reinterpret_cast<const T*>(from));
  }

  // These are all in flight before the first is used.
  __device__ __forceinline__ Vec<Vec<T, kWidth>, 4> load(Vec<int, 4> indices) const {
    return {load(indices.at[0]), load(indices.at[1]), load(indices.at[2]), load(indices.at[3])};
  }

 private:
  using Pitch = std::conditional_t<kWidth == 1, int64_t, uint32_t>;

  const char* first_;
  Pitch pitch_;
};

struct Sampling {
  int images;
  int heads;
  int channels;  // of a head
  int pixels;
  int queries;
  int points;
  AttentionLevels levels;
  StridedView maps;  // [images, pixels, heads, channels]
  // The rows are dense: [groups, images, rows, group_channels], over the channels of all heads.
  int64_t rows;
  FastDivmod by_group_channels;

  __device__ __forceinline__ int row_stride() const { return by_group_channels.value(); }

  // Of an image's first row.
  __device__ __forceinline__ int64_t rows_offset(Place place, int channel) const {
    const auto [group, within] = by_group_channels.divmod(place.head * channels + channel);
    return (int64_t{group} * images + place.image) * rows * row_stride() + within;
  }

  // Of a query's first row.
  template <bool kSumsPoints>
  __device__ __forceinline__ int64_t query_offset(Place place, int channel) const {
    return rows_offset(place, channel) +
           int64_t{place.index} * (kSumsPoints ? 1 : points) * row_stride();
  }

  template <typename T, int kWidth>
  __device__ __forceinline__ StridedRows<T, kWidth> map(Place place, int channel) const {
    return {static_cast<const T*>(maps.data) + maps.offset(place.image, 0, place.head) + channel,
            maps.strides[1]};
  }
};

// As read_element, which has three times the cases. float32 is the usual one.
template <typename W>
__device__ __forceinline__ W read_floating(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return __ldg(static_cast<const float*>(data) + index);
  if (dtype == DType::kFloat64) return static_cast<W>(static_cast<const double*>(data)[index]);
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == DType::kFloat16 ? widen(Float16{bits}) : widen(BFloat16{bits});
}

// Calls `visit(T{}, width)` with the channels that a lane takes, as an integral_constant. float64
// has no vectors, which would only cost compile time. `arrays` are the dense ones that it touches.
template <typename Visit>
void visit_vectors(const Sampling& sampling, std::initializer_list<const void*> arrays,
                   const Visit& visit) {
  visit_floating(sampling.maps.dtype, [&](auto value) {
    if constexpr (!std::is_same_v<decltype(value), double>) {
      constexpr int kBytes = 16;
      constexpr int kWidth = kBytes / sizeof(value);
      const StridedView& maps = sampling.maps;
      const int64_t steps = sampling.channels | sampling.by_group_channels.value() |
                            maps.strides[0] | maps.strides[1] | maps.strides[2];
      auto addresses = reinterpret_cast<uintptr_t>(maps.data);
      for (const void* array : arrays) addresses |= reinterpret_cast<uintptr_t>(array);
      const int64_t longest = max(maps.strides[1], sampling.by_group_channels.value());
      if (steps % kWidth == 0 && addresses % kBytes == 0 && longest * sizeof(value) <= UINT32_MAX &&
          variants::deform_vectors.choose(true)) {
        return visit(value, std::integral_constant<int, kWidth>{});
      }
    }
    visit(value, std::integral_constant<int, 1>{});
  });
}

}  // namespace detection_ops::cuda
