// Decoded ROIs, grouped by the plane (level and image) that they read.
#pragma once

#include <vector>

#include "core/roi/problems.h"
#include "cpu/common/buckets.h"

namespace detection_ops::cpu {

class Rois {
 public:
  // Throws std::out_of_range for a bad image index or level.
  explicit Rois(const RoiProblem& problem);

  const Roi& operator[](int k) const { return rois_[k]; }
  Buckets::Items on_plane(int level, int image) const {
    return planes_[plane_index(level, image, images_)];
  }
  // Padding, and ROIs with a non-finite coordinate.
  Buckets::Items rejected() const { return planes_[plane_count_]; }

 private:
  int images_;
  int plane_count_;
  std::vector<Roi> rois_;
  Buckets planes_;
};

}  // namespace detection_ops::cpu
