// From a reference box and its deltas to a box within its image, as torchvision's detectors get it.
// Every step rounds where their tensor operation does, since one bit can decide what NMS keeps.
#pragma once

#include <cmath>

#include "core/views.h"

namespace detection_ops {

// `value` as a tensor of `dtype` would hold it. Like PyTorch, it reaches 16 bits by way of float.
template <typename T>
OPS_INLINE T rounded_to(DType dtype, T value) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::kFloat16) return widen(narrow<Float16>(single));
  if (dtype == DType::kBFloat16) return widen(narrow<BFloat16>(single));
  return dtype == DType::kFloat32 ? single : value;
}

// (x1, y1, x2, y2), or the deltas (x, y, log width, log height).
template <typename T>
struct Vec4 {
  T values[4];
};

struct ImageSize {
  int height;
  int width;
};

struct BoxDecoder {
  double weights[4];
  double reciprocals[4];  // of the weights
  double max_log_scale;
  double min_side;
  DType delta_type;
  DType box_type;  // of the exponential and all that follows from it, which autocast widens

  // NaN stays NaN, as `min` and `max` then return their first argument.
  template <typename T>
  OPS_INLINE Vec4<T> decode(const Vec4<T>& reference, const Vec4<T>& deltas,
                            ImageSize image) const {
    constexpr auto kHalf = static_cast<T>(0.5);
    Vec4<T> box{};
    for (int axis = 0; axis < 2; ++axis) {
      const T low = as_delta(reference.values[axis]);
      const T side = as_delta(as_delta(reference.values[axis + 2]) - low);
      const T middle = as_delta(low + as_delta(kHalf * side));
      const T centre = as_delta(as_delta(unweighted(deltas, axis) * side) + middle);
      const T log_scale =
          as_delta(min(unweighted(deltas, axis + 2), static_cast<T>(max_log_scale)));
      const T half_side = as_box(kHalf * as_box(as_box(exponential(log_scale)) * side));
      const T limit = as_box(static_cast<T>(axis == 0 ? image.width : image.height));
      box.values[axis] = clamp(as_box(centre - half_side), 0, limit);
      box.values[axis + 2] = clamp(as_box(centre + half_side), 0, limit);
    }
    return box;
  }

  template <typename T>
  OPS_INLINE bool large_enough(const Vec4<T>& box) const {
    const T limit = as_box(static_cast<T>(min_side));
    return as_box(box.values[2] - box.values[0]) >= limit &&
           as_box(box.values[3] - box.values[1]) >= limit;
  }

  template <typename T>
  OPS_INLINE T as_delta(T value) const {
    return rounded_to(delta_type, value);
  }

  template <typename T>
  OPS_INLINE T as_box(T value) const {
    return rounded_to(box_type, value);
  }

  // On CUDA, PyTorch divides by a number by multiplying by its reciprocal.
  template <typename T>
  OPS_INLINE T unweighted(const Vec4<T>& deltas, int column) const {
#ifdef __CUDA_ARCH__
    return as_delta(deltas.values[column] * static_cast<T>(reciprocals[column]));
#else
    return as_delta(deltas.values[column] / static_cast<T>(weights[column]));
#endif
  }

  // On CUDA this is the function that PyTorch calls. On the CPU, PyTorch has a vector library's,
  // which now and then differs in the last place.
  template <typename T>
  OPS_INLINE static T exponential(T value) {
#ifdef __CUDA_ARCH__
    return std::exp(value);
#else
    return static_cast<T>(std::exp(static_cast<double>(value)));
#endif
  }
};

}  // namespace detection_ops
