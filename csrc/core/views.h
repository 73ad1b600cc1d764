// Borrowed, strided views of tensor memory. Strides count elements.
#pragma once

#include "core/dtype.h"

namespace detection_ops {

// Element `index` of an array whose type is known only at run time. Boxes, scores and ids are small
// and are read once, so a switch per element is cheaper than a converted copy or a kernel per type.
template <typename T>
OPS_INLINE T read_element(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kFloat16:
      return static_cast<T>(widen(static_cast<const Float16*>(data)[index]));
    case DType::kBFloat16:
      return static_cast<T>(widen(static_cast<const BFloat16*>(data)[index]));
    case DType::kFloat32:
      return static_cast<T>(static_cast<const float*>(data)[index]);
    case DType::kFloat64:
      return static_cast<T>(static_cast<const double*>(data)[index]);
    case DType::kUInt8:
      return static_cast<T>(static_cast<const uint8_t*>(data)[index]);
    case DType::kUInt16:
      return static_cast<T>(static_cast<const uint16_t*>(data)[index]);
    case DType::kUInt32:
      return static_cast<T>(static_cast<const uint32_t*>(data)[index]);
    case DType::kUInt64:
      return static_cast<T>(static_cast<const uint64_t*>(data)[index]);
    case DType::kInt8:
      return static_cast<T>(static_cast<const int8_t*>(data)[index]);
    case DType::kInt16:
      return static_cast<T>(static_cast<const int16_t*>(data)[index]);
    case DType::kInt32:
      return static_cast<T>(static_cast<const int32_t*>(data)[index]);
    default:
      return static_cast<T>(static_cast<const int64_t*>(data)[index]);
  }
}

// An integer `dtype` stands for float64.
template <typename T>
OPS_INLINE void write_floating(void* data, DType dtype, int64_t index, T value) {
  if (dtype == DType::kFloat16) {
    static_cast<Float16*>(data)[index] = narrow<Float16>(static_cast<float>(value));
  } else if (dtype == DType::kBFloat16) {
    static_cast<BFloat16*>(data)[index] = narrow<BFloat16>(static_cast<float>(value));
  } else if (dtype == DType::kFloat32) {
    static_cast<float*>(data)[index] = static_cast<float>(value);
  } else {
    static_cast<double*>(data)[index] = value;
  }
}

// A vector or matrix.
struct View2d {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int rows = 0;
  DType dtype = DType::kFloat32;

  template <typename T>
  OPS_INLINE T at(int64_t row, int column = 0) const {
    return read_element<T>(data, dtype, row * row_stride + column * column_stride);
  }
};

// A dense vector of float or double.
template <typename T>
View2d vector_view(const T* data, int rows) {
  return {data, 1, 0, rows, std::is_same_v<T, double> ? DType::kFloat64 : DType::kFloat32};
}

// A batch of boxes or scores, with up to four axes.
struct StridedView {
  const void* data = nullptr;
  int64_t strides[4] = {};
  DType dtype = DType::kFloat32;

  OPS_INLINE int64_t offset(int i, int j = 0, int k = 0) const {
    return i * strides[0] + j * strides[1] + k * strides[2];
  }

  template <typename T>
  OPS_INLINE T at(int64_t offset) const {
    return read_element<T>(data, dtype, offset);
  }
};

// An [N, C, H, W] tensor: feature maps, pooled bins, or the gradient of either.
struct View4d {
  void* data = nullptr;
  int64_t stride_n = 0;
  int64_t stride_c = 0;
  int64_t stride_y = 0;
  int64_t stride_x = 0;
  int count = 0;
  int channels = 0;
  int height = 0;
  int width = 0;

  OPS_INLINE int64_t area() const { return int64_t{height} * width; }
  OPS_INLINE int64_t elements() const { return area() * channels * count; }

  OPS_INLINE int64_t offset(int64_t n, int c, int y, int x) const {
    return n * stride_n + c * stride_c + y * stride_y + x * stride_x;
  }

  template <typename T>
  OPS_INLINE T* at(int64_t n, int c = 0, int y = 0, int x = 0) const {
    return static_cast<T*>(data) + offset(n, c, y, x);
  }

  // The same shape, dense and NHWC, over other memory.
  View4d channels_last_at(void* memory) const {
    const int64_t pixel = channels;
    return {memory, area() * pixel, 1, width * pixel, pixel, count, channels, height, width};
  }
};

}  // namespace detection_ops
