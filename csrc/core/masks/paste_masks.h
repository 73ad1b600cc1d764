// Pasting masks into their boxes: where a mask lands, and which of its texels each pixel reads.
//
// A mask is padded with one texel of zeros, and sampled bilinearly, by one of two rules:
//   torchvision's  The box grows to match the padding. Its corners are truncated to pixels, both
//                  inclusive, and the padded mask is resized to them.
//   aligned        detectron2's. Each pixel's centre is mapped into the box as it is given.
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

  // The transpose, for either of the two. A weight of zero stops even an infinite gradient.
  OPS_INLINE V gradient(int texel, V grad) const {
    const V share = texel == first ? 1 - weight : weight;
    return share != 0 ? share * grad : 0;
  }
};

// The resize along one axis.
template <typename V>
struct ResizeAxis {
  Span pixels;   // within the image
  V origin;      // where the box starts, which may be outside it
  V step;        // texels per pixel
  V shift;       // from the box's start to texels of the padded mask, whose centres are whole
  V last_texel;  // counting the padding

  // For a pixel in `pixels`.
  OPS_INLINE Lerp<V> at(int pixel) const {
    const V centre = step * (static_cast<V>(pixel) - origin + V{0.5}) + shift;
    const V texel = clamp(centre, 0, last_texel);
    const int before = static_cast<int>(texel);
    return {before - 1, texel - static_cast<V>(before)};
  }

  // The pixels that interpolate `texel`, by binary search, as at() is monotonic.
  OPS_INLINE Span pixels_reading(int texel) const {
    return {first_pixel_from(texel - 1), first_pixel_from(texel + 1)};
  }

 private:
  OPS_INLINE int first_pixel_from(int texel) const {
    Span range = pixels;
    while (!range.empty()) {
      const int middle = range.begin + range.size() / 2;
      range = at(middle).first < texel ? Span{middle + 1, range.end} : Span{range.begin, middle};
    }
    return range.begin;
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
  bool aligned;
  double box_scale;  // of a box's sides, unless aligned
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
    if (aligned) return aligned_axis<V>(index, axis, texels, pixels);
    return needs_float64(boxes.dtype) ? resize_axis_in<double, V>(index, axis, texels, pixels)
                                      : resize_axis_in<float, V>(index, axis, texels, pixels);
  }

  template <typename V>
  OPS_INLINE ResizeAxis<V> aligned_axis(int index, int axis, int texels, int pixels) const {
    const auto low = boxes.at<double>(index, axis);
    const auto high = boxes.at<double>(index, axis + 2);
    const auto origin = static_cast<V>(low);
    const auto step = static_cast<V>(texels / (high - low));
    if (!(step > 0 && is_finite(step) && is_finite(origin))) return {};
    // The mask fades to zero half a texel outside the box.
    const double margin = (high - low) / texels / 2;
    const auto begin = static_cast<int>(clamp(std::floor(low - margin + 0.5), 0, pixels));
    const auto end = static_cast<int>(clamp(std::ceil(high + margin - 0.5), 0, pixels));
    if (end <= begin) return {};
    return {{begin, end}, origin, step, V{0.5}, static_cast<V>(texels + 1)};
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
            V{-0.5},
            static_cast<V>(texels + 1)};
  }
};

// `masks` is their gradient, dense and with at least one element. `images` is the images' gradient,
// with any strides. Both twins sum down the pixels and then across, in order, for the same bits.
struct PasteMasksBackward : PasteMasks {};

}  // namespace detection_ops
