// From the caller's rotated boxes to ROIs, by the rules of roi.h.
#pragma once

#include <type_traits>

#include "core/box_format.h"
#include "core/roi/roi.h"

namespace detection_ops {

// A Rectangle, in the pixels of the ROI's own level.
struct RotatedRoi {
  double x, y;  // the centre
  double width, height;
  double cos, sin;
  int image;
  uint8_t level;
  RoiStatus status;
};

OPS_INLINE RotatedRoi decode_rotated(const RoiDecoder& decoder, BoxFormat format,
                                     const BoxTable& boxes, int row) {
  const auto rejected = [](RoiStatus status) { return RotatedRoi{0, 0, 0, 0, 1, 0, 0, 0, status}; };
  const double image = boxes.image_of(row);
  if (image == -1) return rejected(RoiStatus::kPadding);
  const int images = decoder.images;
  if (!(image > -1 && image < images && images > 0)) return rejected(RoiStatus::kBadImage);

  const Rectangle box = read_rectangle(format, [&](int i) { return boxes.coordinate(row, i); });
  const int64_t level = decoder.choose_level(boxes, row, box.width * box.height);
  if (level < 0 || level >= decoder.levels) return rejected(RoiStatus::kBadLevel);

  const double scale = decoder.scales[level];
  const double x = (box.x + box.offset_x) * scale;
  const double y = (box.y + box.offset_y) * scale;
  const double width = box.width * scale;
  const double height = box.height * scale;
  if (!(box.finite && is_finite(x) && is_finite(y) && is_finite(width) && is_finite(height))) {
    return rejected(RoiStatus::kNonFinite);
  }
  const auto index = static_cast<int>(image);
  const auto own_level = static_cast<uint8_t>(level);
  return {x, y, width, height, box.cos, box.sin, index, own_level, RoiStatus::kValid};
}

// For code that serves both Roi and RotatedRoi.
template <typename RoiType>
OPS_INLINE RoiType decode_roi(const RoiDecoder& decoder, [[maybe_unused]] BoxFormat format,
                              const BoxTable& boxes, int row) {
  if constexpr (std::is_same_v<RoiType, RotatedRoi>) {
    return decode_rotated(decoder, format, boxes, row);
  } else {
    return decoder(boxes, row);
  }
}

}  // namespace detection_ops
