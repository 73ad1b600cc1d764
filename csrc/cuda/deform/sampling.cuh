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
//   read<W>(place, point)                         a RawSample
//   locate(raw, place, point, level)              a Sample
//   wants_gradients()
//   write(gradient, place, point, level)          a SampleGradient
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

  template <typename T>
  __device__ __forceinline__ const T* map(Place place, int channel) const {
    return opaque(static_cast<const T*>(maps.data) + maps.offset(place.image, 0, place.head) +
                  channel);
  }

  // Zeros for kNoPixel, which reads nothing.
  template <int kWidth, typename T>
  __device__ __forceinline__ Vec<Wide<T>, kWidth> load_pixel(const T* map, int pixel) const {
    const T* from = map + static_cast<uint32_t>(pixel) * maps.strides[1];
    return widen_words(load_if<kWidth>(pixel >= 0, from));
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
      if (steps % kWidth == 0 && addresses % kBytes == 0 && variants::deform_vectors.choose(true)) {
        return visit(value, std::integral_constant<int, kWidth>{});
      }
    }
    visit(value, std::integral_constant<int, 1>{});
  });
}

}  // namespace detection_ops::cuda
