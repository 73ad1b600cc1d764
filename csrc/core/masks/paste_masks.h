// Pasting masks into their boxes: where a mask lands, and what each pixel then reads.
//
// A mask gets a border of zeros, one cell wide, and its box grows to match. The box's corners are
// truncated to pixels, both inside it, and the bordered mask is stretched over them bilinearly.
#pragma once

#include <cmath>

#include "core/views.h"

namespace detection_ops {

// A pixel blends cells `first` and `first + 1`, either of which may be in the border.
template <typename V>
struct Blend {
  int first;
  V share;  // of the second

  OPS_INLINE V of(V low, V high) const { return (1 - share) * low + share * high; }
};

// Where one axis of a mask lands.
template <typename V>
struct Stretch {
  Span pixels;  // within the image
  V origin;     // the box's first pixel, which may be outside it
  V step;       // cells per pixel
  V last_cell;  // counting the border

  // For a pixel in `pixels`.
  OPS_INLINE Blend<V> at(int pixel) const {
    const V centre = step * (static_cast<V>(pixel) - origin + V{0.5}) - V{0.5};
    const V cell = clamped(centre, 0, last_cell);
    const int before = static_cast<int>(cell);
    return {before - 1, cell - static_cast<V>(before)};
  }
};

// One mask of type T, in its place.
template <typename T>
struct PlacedMask {
  const Maps& masks;
  const T* cells;
  Stretch<Wide<T>> rows;
  Stretch<Wide<T>> columns;

  OPS_INLINE bool covers(Span y, Span x) const {
    return rows.pixels.meets(y) && columns.pixels.meets(x);
  }

  // One row of cells, at a pixel's column.
  OPS_INLINE Wide<T> along(int row, Blend<Wide<T>> x) const {
    return x.of(cell(row, x.first), cell(row, x.first + 1));
  }

 private:
  OPS_INLINE Wide<T> cell(int row, int column) const {
    const bool inside = row >= 0 && row < masks.height && column >= 0 && column < masks.width;
    return inside ? widen(cells[masks.offset(0, 0, row, column)]) : 0;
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

// There is at least one pixel to write, and masks have at least one cell.
struct PasteMasks {
  DType dtype;  // of the masks
  Maps masks;   // [N, 1, h, w]
  Table boxes;
  double growth;  // of a box's sides
  bool thresholded;
  double threshold;
  Maps images;  // dense [N, 1, H, W]: booleans if thresholded, and otherwise like the masks

  // torchvision grows both sides of a box by what the border adds to the mask's width.
  static double growth_for(const Maps& masks) { return (masks.width + 2.0) / masks.width; }

  template <typename T>
  OPS_INLINE PlacedMask<T> placed(int index) const {
    return {masks, masks.at<T>(index), stretch<Wide<T>>(index, 1, masks.height, images.height),
            stretch<Wide<T>>(index, 0, masks.width, images.width)};
  }

  // Calls `visit` with a value of the masks' type, and the way to store a pixel.
  template <typename Visit>
  void visit_types(const Visit& visit) const {
    visit_floating(dtype, [&](auto cell) {
      using T = decltype(cell);
      if (thresholded) return visit(cell, AsBoolean<T>{static_cast<Wide<T>>(threshold)});
      return visit(cell, AsValue<T>{});
    });
  }

 private:
  template <typename V>
  OPS_INLINE Stretch<V> stretch(int index, int axis, int cells, int pixels) const {
    return needs_float64(boxes.dtype) ? stretch_in<double, V>(index, axis, cells, pixels)
                                      : stretch_in<float, V>(index, axis, cells, pixels);
  }

  // The corners are found in G, the boxes' own precision, so they truncate as torchvision's do.
  template <typename G, typename V>
  OPS_INLINE Stretch<V> stretch_in(int index, int axis, int cells, int pixels) const {
    const G low = boxes.at<G>(index, axis);
    const G high = boxes.at<G>(index, axis + 2);
    const G centre = (high + low) / 2;
    const G reach = (high - low) / 2 * static_cast<G>(growth);
    const G first = std::trunc(centre - reach);
    const G last = std::trunc(centre + reach);
    const auto length = static_cast<V>(last - first + 1);
    if (!is_finite(length) || length < 1 || last < 0 || first >= static_cast<G>(pixels)) return {};

    const int begin = static_cast<int>(greater(first, 0));
    const int end = last < static_cast<G>(pixels) ? static_cast<int>(last) + 1 : pixels;
    return {{begin, end},
            static_cast<V>(first),
            static_cast<V>(cells + 2) / length,
            static_cast<V>(cells + 1)};
  }
};

}  // namespace detection_ops
