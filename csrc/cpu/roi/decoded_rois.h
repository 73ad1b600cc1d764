// Decoded ROIs, grouped by the plane (level and image) that they read.
#pragma once

#include "core/roi/problems.h"
#include "cpu/common/buckets.h"
#include "cpu/common/memory.h"
#include "cpu/roi/tuning.h"

namespace detection_ops::cpu {

// `RoiType` is Roi or RotatedRoi.
template <typename RoiType>
class DecodedRois {
 public:
  // Throws std::out_of_range for a bad image index or level.
  explicit DecodedRois(const RoiProblem& problem);

  const RoiType& operator[](int k) const { return rois_[k]; }
  Buckets::Items on_plane(int level, int image) const {
    return planes_[plane_index(level, image, images_)];
  }
  // Padding, and ROIs with a non-finite coordinate.
  Buckets::Items rejected() const { return planes_[plane_count_]; }
  // Of all those that are not.
  double share_of(Buckets::Items some) const {
    return static_cast<double>(some.count) / (count_ - rejected().count);
  }

 private:
  int count_;
  int images_;
  int plane_count_;
  Scratch<RoiType> memory_;
  const RoiType* rois_;
  Buckets planes_;
};

using Rois = DecodedRois<Roi>;

// Calls `visit(k, weight)` for an even sample of some ROIs, where each stands for `weight` of them.
// Plans rest on such estimates, so that they take no pass over the ROIs.
template <typename Visit>
void for_each_sample(Buckets::Items rois, const Visit& visit) {
  const int samples = min(rois.count, tuning::kPlanSamples);
  for (int64_t i = 0; i < samples; ++i) {
    visit(rois.first[i * rois.count / samples], static_cast<double>(rois.count) / samples);
  }
}

}  // namespace detection_ops::cpu
