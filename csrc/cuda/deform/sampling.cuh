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

#include <initializer_list>

#include "core/deform/problems.h"
#include "cuda/common/division.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/deform/levels.cuh"
#include "cuda/deform/variants.h"

namespace detection_ops::cuda {

// A query or a pixel, of one head.
struct Place {
  unsigned image;  // unsigned, which spares the offsets their sign extensions
  unsigned head;
  unsigned index;
};

template <typename W>
struct RawSample {
  W y;
  W x;
  W weight;
};

// A lane's channels of each pixel or row. Those of vectors are under 2 GiB apart, so that an
// address takes one instruction.
template <typename T, int kWidth>
class StridedRows {
 public:
  __device__ __forceinline__ StridedRows(const T* first, int64_t stride)
      : first_(opaque(first)), stride_(stride) {}

  __device__ __forceinline__ Vec<T, kWidth> load_if(bool wanted, int index) const {
    return load_words_if<kWidth>(wanted, address(index));
  }

  // For values that live round a loop, where the compiler would split and repack halves.
  using Bits = std::conditional_t<kWidth == 1, Vec<T, 1>, Vec<uint32_t, kWidth * sizeof(T) / 4>>;

  // As `load_if`, but spares the zeros: `bits` stay as they are unless `wanted`.
  __device__ __forceinline__ void update_if(bool wanted, int index, Bits& bits) const {
    using Element = std::conditional_t<kWidth == 1, T, uint32_t>;
    const auto* from = reinterpret_cast<const Element*>(address(index));
    if (wanted) bits = load_words_if<sizeof(Bits) / sizeof(Element)>(true, from);
  }

  static __device__ __forceinline__ Vec<Wide<T>, kWidth> widened(const Bits& bits) {
    return widen_words(bit_cast<Vec<T, kWidth>>(bits));
  }

 private:
  __device__ __forceinline__ const T* address(int index) const {
    if constexpr (kWidth == 1) {
      return first_ + index * stride_;
    } else {
      // The compiler would hoist the pitch's sign extension out of a loop, and multiply in 64 bits.
      auto pitch = static_cast<int>(stride_ * sizeof(T));
      asm volatile("" : "+r"(pitch));
      return reinterpret_cast<const T*>(reinterpret_cast<const char*>(first_) +
                                        int64_t{index} * pitch);
    }
  }

  const T* first_;
  int64_t stride_;
};

// Dense [groups, images, queries, rows_per_query, width], over the channels of all heads.
struct RowLayout {
  FastDivmod by_width;
  int rows_per_query;
  int64_t query_stride;
  int64_t image_stride;
  int64_t group_stride;

  RowLayout(int images, int queries, int rows, int width)
      : by_width(width),
        rows_per_query(rows),
        query_stride(int64_t{rows} * width),
        image_stride(queries * query_stride),
        group_stride(images * image_stride) {}

  OPS_INLINE int width() const { return by_width.value(); }
};

struct Sampling {
  int images;
  int heads;
  int channels;  // of a head
  int pixels;
  int queries;
  int points;
  Levels levels;
  StridedView maps;  // [images, pixels, heads, channels]
  RowLayout rows;

  // Of a query's first row.
  __device__ __forceinline__ int64_t row_offset(Place place, unsigned channel) const {
    const auto [group, within] = rows.by_width.divmod(place.head * channels + channel);
    return static_cast<unsigned>(group) * rows.group_stride + place.image * rows.image_stride +
           place.index * rows.query_stride + static_cast<unsigned>(within);
  }

  template <typename T, int kWidth>
  __device__ __forceinline__ StridedRows<T, kWidth> map(Place place, unsigned channel) const {
    const int64_t offset = place.image * maps.strides[0] + place.head * maps.strides[2] + channel;
    return {static_cast<const T*>(maps.data) + offset, maps.strides[1]};
  }
};

// As read_element, with fewer cases and the usual one first.
template <typename W>
__device__ __forceinline__ W read_floating(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) return __ldg(static_cast<const float*>(data) + index);
  if (dtype == DType::kFloat64) return static_cast<W>(static_cast<const double*>(data)[index]);
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == DType::kFloat16 ? widen(Float16{bits}) : widen(BFloat16{bits});
}

// Calls `visit(T{}, width)` with the channels that a lane takes, as an integral_constant: a vector
// of 16 bytes and kMinWidth at least, or else one. float64 has no vectors, which would mostly cost
// compile time. `arrays` are the dense ones that the kernel touches.
template <int kMinWidth = 1, typename Visit>
void visit_vectors(const Sampling& sampling, std::initializer_list<const void*> arrays,
                   const Visit& visit) {
  visit_floating(sampling.maps.dtype, [&](auto value) {
    if constexpr (!std::is_same_v<decltype(value), double>) {
      constexpr int kBytes = 16;
      constexpr int kWidth = max(kMinWidth, kBytes / sizeof(value));
      const StridedView& maps = sampling.maps;
      const int64_t steps = sampling.channels | sampling.rows.width() | maps.strides[0] |
                            maps.strides[1] | maps.strides[2];
      auto addresses = reinterpret_cast<uintptr_t>(maps.data);
      for (const void* array : arrays) addresses |= reinterpret_cast<uintptr_t>(array);
      const int64_t longest = max(maps.strides[1], sampling.rows.width());
      if (steps % kWidth == 0 && addresses % kBytes == 0 && longest * sizeof(value) <= INT32_MAX &&
          variants::deform_vectors.choose(true)) {
        return visit(value, std::integral_constant<int, kWidth>{});
      }
    }
    visit(value, std::integral_constant<int, 1>{});
  });
}

}  // namespace detection_ops::cuda
