// The ways to write a box as numbers, and how to read the rotated ones.
#pragma once

#include "core/trig.h"

namespace detection_ops {

// Exported programs store these numbers.
enum class BoxFormat : uint8_t {
  kXyxy = 0,
  kXywh = 1,
  kCxcywh = 2,
  kCxcywhr = 3,   // degrees, counter-clockwise on screen
  kXywhr = 4,     // likewise, from the first corner
  kXyxyxyxy = 5,  // the corners in turn
  kCxcywha = 6,   // radians, clockwise on screen
};

constexpr int kMaxBoxFields = 8;

OPS_INLINE constexpr bool is_rotated(BoxFormat format) {
  return format >= BoxFormat::kCxcywhr;
}

OPS_INLINE constexpr int field_count(BoxFormat format) {
  return format == BoxFormat::kXyxyxyxy ? kMaxBoxFields : is_rotated(format) ? 5 : 4;
}

// The points `centre + s * (cos, sin) + t * (-sin, cos)`, for |s| <= width / 2 and |t| <= height /
// 2. As y runs down, that angle is clockwise on screen.
struct Rectangle {
  // The centre is the point that was given plus this offset. Adding them would lose precision.
  double x, y;
  double offset_x, offset_y;
  double width, height;  // as given, so perhaps negative
  double cos, sin;
  bool finite;  // whether every field was. If not, the rest are zero.
};

// From the first three corners. They may go round either way.
OPS_INLINE Rectangle rectangle_of_corners(const double* xy) {
  const double ux = xy[2] - xy[0], uy = xy[3] - xy[1];
  const double vx = xy[4] - xy[2], vy = xy[5] - xy[3];
  const double width = sqrt(ux * ux + uy * uy);
  const double height = sqrt(vx * vx + vy * vy);
  if (!is_finite(width) || !is_finite(height)) return {};
  const double cos = width > 0 ? ux / width : 1;
  const double sin = width > 0 ? uy / width : 0;
  const double down = cos * vy < sin * vx ? -height : height;
  return {xy[0], xy[1], (ux - sin * down) / 2, (uy + cos * down) / 2, width, height, cos,
          sin,   true};
}

// `field_at(i)` gives field `i` as a double. The format is a rotated one.
template <typename FieldAt>
OPS_INLINE Rectangle read_rectangle(BoxFormat format, const FieldAt& field_at) {
  double fields[kMaxBoxFields];
  bool finite = true;
  for (int i = 0; i < kMaxBoxFields; ++i) {
    fields[i] = i < field_count(format) ? field_at(i) : 0;
    finite &= is_finite(fields[i]);
  }
  if (!finite) return {};
  if (format == BoxFormat::kXyxyxyxy) return rectangle_of_corners(fields);

  const double width = fields[2], height = fields[3];
  const auto [sin, cos] =
      format == BoxFormat::kCxcywha ? sincos_radians(fields[4]) : sincos_degrees(-fields[4]);
  Rectangle rectangle = {fields[0], fields[1], 0, 0, width, height, cos, sin, true};
  if (format == BoxFormat::kXywhr) {
    rectangle.offset_x = cos * (width / 2) - sin * (height / 2);
    rectangle.offset_y = sin * (width / 2) + cos * (height / 2);
  }
  return rectangle;
}

}  // namespace detection_ops
