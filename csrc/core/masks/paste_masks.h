// Pasting masks into their boxes: where a mask lands, and which of its texels each pixel reads.
//
// A mask is padded with one texel of zeros, and its box grows to match. The box's corners are
// truncated to pixels, both inclusive, and the padded mask is resized to them bilinearly.
#pragma once

#include <cmath>

#include "core/views.h"

namespace detection_ops {

// A pixel interpolates texels `first` and `first + 1`, either of which may be padding.
template <typename V>
struct Lerp {
  int first;
  V weight;  // of the second

  OPS_INLINE V of(V low, V high) const { return (1 - weight) * low + weight * high; }
};

// The resize along one axis.
template <typename V>
struct ResizeAxis {
  Span pixels;   // within the image
  V origin;      // the box's first pixel, which may be outside it
  V step;        // texels per pixel
  V last_texel;  // counting the padding

  // For a pixel in `pixels`.
  OPS_INLINE Lerp<V> at(int pixel) const {
    const V centre = step * (static_cast<V>(pixel) - origin + V{0.5}) - V{0.5};
    const V texel = clamp(centre, 0, last_texel);
    const int before = static_cast<int>(texel);
    return {before - 1, texel - static_cast<V>(before)};
  }
};

// One mask of type T, in its place.
template <typename T>
struct PlacedMask {
  const View4d& masks;
  const T* texels;
  ResizeAxis<Wide<T>> rows;
  ResizeAxis<Wide<T>> columns;

  OPS_INLINE bool covers(Span y, Span x) const {
    return rows.pixels.overlaps(y) && columns.pixels.overlaps(x);
  }

  // One row of texels, interpolated at a pixel's column.
  OPS_INLINE Wide<T> sample_row(int row, Lerp<Wide<T>> x) const {
    return x.of(texel(row, x.first), texel(row, x.first + 1));
  }

 private:
  OPS_INLINE Wide<T> texel(int row, int column) const {
    const bool inside = row >= 0 && row < masks.height && column >= 0 && column < masks.width;
    return inside ? widen(texels[masks.offset(0, 0, row, column)]) : 0;
  }
};

// The two ways to store a pixel.
template <typename T>
struct AsValue {
  using Pixel = T;
  OPS_INLINE Pixel operator()(Wide<T> value) const { return narrow<T>(value); }
};

template <typename T>
struct AsBoolean {
  using Pixel = uint8_t;
  Wide<T> threshold;
  OPS_INLINE Pixel operator()(Wide<T> value) const { return widen(narrow<T>(value)) > threshold; }
};

// There is at least one pixel to write, and masks have at least one texel.
struct PasteMasks {
  DType dtype;   // of the masks
  View4d masks;  // [N, 1, h, w]
  View2d boxes;
  double box_scale;  // of a box's sides
  bool thresholded;
  double threshold;
  View4d images;  // dense [N, 1, H, W]: booleans if thresholded, and otherwise like the masks

  // torchvision scales both sides of a box by what the padding adds to the mask's width.
  static double box_scale_for(const View4d& masks) { return (masks.width + 2.0) / masks.width; }

  template <typename T>
  OPS_INLINE PlacedMask<T> placed(int index) const {
    return {masks, masks.at<T>(index), resize_axis<Wide<T>>(index, 1, masks.height, images.height),
            resize_axis<Wide<T>>(index, 0, masks.width, images.width)};
  }

  // Calls `visit` with a value of the masks' type, and the way to store a pixel.
  template <typename Visit>
  void visit_types(const Visit& visit) const {
    visit_floating(dtype, [&](auto texel) {
      using T = decltype(texel);
      if (thresholded) return visit(texel, AsBoolean<T>{static_cast<Wide<T>>(threshold)});
      return visit(texel, AsValue<T>{});
    });
  }

 private:
  template <typename V>
  OPS_INLINE ResizeAxis<V> resize_axis(int index, int axis, int texels, int pixels) const {
    return needs_float64(boxes.dtype) ? resize_axis_in<double, V>(index, axis, texels, pixels)
                                      : resize_axis_in<float, V>(index, axis, texels, pixels);
  }

  // The corners are found in G, the boxes' own precision, so they truncate as torchvision's do.
  template <typename G, typename V>
  OPS_INLINE ResizeAxis<V> resize_axis_in(int index, int axis, int texels, int pixels) const {
    const G low = boxes.at<G>(index, axis);
    const G high = boxes.at<G>(index, axis + 2);
    const G centre = (high + low) / 2;
    const G half_side = (high - low) / 2 * static_cast<G>(box_scale);
    const G first = std::trunc(centre - half_side);
    const G last = std::trunc(centre + half_side);
    const auto length = static_cast<V>(last - first + 1);
    if (!is_finite(length) || length < 1 || last < 0 || first >= static_cast<G>(pixels)) return {};

    const int begin = static_cast<int>(max(first, 0));
    const int end = last < static_cast<G>(pixels) ? static_cast<int>(last) + 1 : pixels;
    return {{begin, end},
            static_cast<V>(first),
            static_cast<V>(texels + 2) / length,
            static_cast<V>(texels + 1)};
  }
};

}  // namespace detection_ops
