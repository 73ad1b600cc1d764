#include "cpu/roi/decoded_rois.h"

#include <sstream>
#include <stdexcept>

namespace detection_ops::cpu {
namespace {

[[noreturn]] void refuse(const RoiProblem& problem, const BoxTable& boxes, int row,
                         RoiStatus status) {
  const RoiDecoder& decoder = problem.rois.decoder;
  const int k = boxes.first_roi + row;
  std::ostringstream message;
  message.precision(12);
  if (status == RoiStatus::kBadLevel) {
    message << problem.op << ": levels[" << k << "] must be an index into the " << decoder.levels
            << " features, got " << decoder.chosen_levels.at<int64_t>(k);
  } else {
    message << problem.op << ": the image index of boxes row " << k
            << " must be -1 (padding) or within the batch of " << decoder.images << ", got "
            << boxes.image_of(row);
  }
  throw std::out_of_range(message.str());
}

std::vector<Roi> decode(const RoiProblem& problem) {
  std::vector<Roi> rois;
  rois.reserve(problem.rois.count);
  for (const BoxTable& boxes : problem.rois.tables) {
    for (int row = 0; row < boxes.table.rows; ++row) {
      const RoiStatus status = rois.emplace_back(problem.rois.decoder(boxes, row)).status;
      if (status == RoiStatus::kBadImage || status == RoiStatus::kBadLevel) {
        refuse(problem, boxes, row, status);
      }
    }
  }
  return rois;
}

}  // namespace

Rois::Rois(const RoiProblem& problem)
    : images_(problem.rois.decoder.images),
      plane_count_(problem.rois.decoder.planes()),
      rois_(decode(problem)),
      planes_(problem.rois.count, plane_count_ + 1, [&](int k) {
        const Roi& roi = rois_[k];
        return roi.status == RoiStatus::kValid ? problem.rois.decoder.plane_of(roi) : plane_count_;
      }) {}

}  // namespace detection_ops::cpu
