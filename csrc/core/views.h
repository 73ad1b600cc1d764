// Borrowed, strided views of tensor memory. Strides count elements.
#pragma once

#include "core/dtype.h"

namespace detection_ops {

// A vector or matrix whose type is known only at run time. Boxes, scores and ids are small and are
// read once, so a switch per element is cheaper than a converted copy or a kernel per type.
struct Table {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int rows = 0;
  DType dtype = DType::kFloat32;

  template <typename T>
  OPS_INLINE T at(int64_t row, int column = 0) const {
    const int64_t index = row * row_stride + column * column_stride;
    switch (dtype) {
      case DType::kFloat16:
        return static_cast<T>(widen(stored<Float16>(index)));
      case DType::kBFloat16:
        return static_cast<T>(widen(stored<BFloat16>(index)));
      case DType::kFloat32:
        return static_cast<T>(stored<float>(index));
      case DType::kFloat64:
        return static_cast<T>(stored<double>(index));
      case DType::kUInt8:
        return static_cast<T>(stored<uint8_t>(index));
      case DType::kUInt16:
        return static_cast<T>(stored<uint16_t>(index));
      case DType::kUInt32:
        return static_cast<T>(stored<uint32_t>(index));
      case DType::kUInt64:
        return static_cast<T>(stored<uint64_t>(index));
      case DType::kInt8:
        return static_cast<T>(stored<int8_t>(index));
      case DType::kInt16:
        return static_cast<T>(stored<int16_t>(index));
      case DType::kInt32:
        return static_cast<T>(stored<int32_t>(index));
      default:
        return static_cast<T>(stored<int64_t>(index));
    }
  }

 private:
  template <typename Stored>
  OPS_INLINE Stored stored(int64_t index) const {
    return static_cast<const Stored*>(data)[index];
  }
};

// An [N, C, H, W] tensor: feature maps, pooled bins, or the gradient of either.
struct Maps {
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

  // The same shape, dense and channels-last, over other memory.
  Maps channels_last_at(void* memory) const {
    const int64_t pixel = channels;
    return {memory, area() * pixel, 1, width * pixel, pixel, count, channels, height, width};
  }
};

}  // namespace detection_ops
