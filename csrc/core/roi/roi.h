// From the caller's boxes to ROIs: which map each one reads, and where.
#pragma once

#include <cmath>

#include "core/views.h"

namespace detection_ops {

constexpr int kMaxLevels = 16;

// The maps of every level. A single tensor is a pyramid of one level.
struct Pyramid {
  View4d maps[kMaxLevels];
  int levels = 0;
};

// Only kValid ROIs read features or receive gradient. Padding gives zeros, and the rest NaN.
enum class RoiStatus : uint8_t { kValid, kPadding, kNonFinite, kBadImage, kBadLevel };

// Corners are in the pixels of the ROI's own level. Geometry is float64 whatever the tensors hold:
// sample counts and map borders are steps, and float32 would land on the wrong side of some.
struct Roi {
  double x1, y1, x2, y2;
  int image;
  uint8_t level;
  RoiStatus status;
};

// The rectangle of pixels that an ROI may read. Both spans are {0, 0} if there are none.
struct alignas(16) Footprint {
  Span rows;
  Span columns;
};

// One tensor of boxes: rows of an image and a box's fields, or of the fields alone in one image.
struct BoxTable {
  static constexpr int kImageInRow = -1;

  View2d table;
  int image;
  int first_roi;

  OPS_INLINE double image_of(int row) const {
    return image == kImageInRow ? table.at<double>(row) : image;
  }

  OPS_INLINE double coordinate(int row, int i) const {
    return table.at<double>(row, image == kImageInRow ? i + 1 : i);
  }
};

// A plane is a (level, image) pair.
OPS_INLINE int plane_index(int level, int image, int images) {
  return level * images + image;
}

struct RoiDecoder {
  double scales[kMaxLevels];
  double min_area[kMaxLevels];  // of a box that is sent to this level or a coarser one
  View2d chosen_levels;         // overrides min_area unless its data is null
  int levels;
  int images;

  // Solves floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6) >= k for the area,
  // once and on the host, since the two devices' log2 differ in the last place.
  void choose_levels_by_area(double canonical_scale, double canonical_level) {
    const double finest = std::trunc(-std::log2(scales[0]));
    const double coarsest = std::trunc(-std::log2(scales[levels - 1]));
    for (int level = 1; level < levels; ++level) {
      const double side = canonical_scale * std::exp2(finest + level - canonical_level - 1e-6);
      min_area[level] = finest + level <= coarsest ? side * side : HUGE_VAL;
    }
  }

  OPS_INLINE Roi operator()(const BoxTable& boxes, int row) const {
    const double image = boxes.image_of(row);
    if (image == -1) return rejected(RoiStatus::kPadding);
    if (!(image > -1 && image < images && images > 0)) return rejected(RoiStatus::kBadImage);

    double box[4];
    for (int i = 0; i < 4; ++i) box[i] = boxes.coordinate(row, i);
    const int64_t level = choose_level(boxes, row, (box[2] - box[0]) * (box[3] - box[1]));
    if (level < 0 || level >= levels) return rejected(RoiStatus::kBadLevel);

    for (double& coordinate : box) coordinate *= scales[level];
    if (!is_finite(box[2] - box[0]) || !is_finite(box[3] - box[1])) {
      return rejected(RoiStatus::kNonFinite);
    }
    const auto index = static_cast<int>(image);
    return {box[0], box[1], box[2], box[3], index, static_cast<uint8_t>(level), RoiStatus::kValid};
  }

  // A level that the caller chose may be outside the pyramid.
  OPS_INLINE int64_t choose_level(const BoxTable& boxes, int row, double area) const {
    return chosen_levels.data ? chosen_levels.at<int64_t>(boxes.first_roi + row) : level_of(area);
  }

  OPS_INLINE int planes() const { return levels * images; }
  template <typename RoiType>
  OPS_INLINE int plane_of(const RoiType& roi) const {
    return plane_index(roi.level, roi.image, images);
  }

 private:
  OPS_INLINE static Roi rejected(RoiStatus status) { return {0, 0, 0, 0, 0, 0, status}; }

  OPS_INLINE int level_of(double area) const {
    int level = 0;
    while (level + 1 < levels && area >= min_area[level + 1]) ++level;
    return level;
  }
};

// What fills the bins of an ROI that is not valid.
template <typename T>
OPS_INLINE T fill_value_for(RoiStatus status) {
  return status == RoiStatus::kPadding ? T{} : quiet_nan<T>();
}

// `Grid` is AlignGrid or PoolGrid.
template <typename Grid>
OPS_INLINE Footprint footprint_of(const Grid& grid, const Roi& roi, const View4d& maps) {
  if (roi.status != RoiStatus::kValid) return {};
  const Span rows = grid.rows(roi, maps.height).footprint();
  const Span columns = grid.columns(roi, maps.width).footprint();
  return rows.empty() || columns.empty() ? Footprint{} : Footprint{rows, columns};
}

}  // namespace detection_ops
