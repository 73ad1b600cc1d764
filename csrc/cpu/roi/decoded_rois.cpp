#include "cpu/roi/decoded_rois.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "cpu/common/threads.h"
#include "cpu/roi/tuning.h"

namespace detection_ops::cpu {
namespace {

[[noreturn]] void refuse(const RoiProblem& problem, int k, RoiStatus status) {
  const RoiDecoder& decoder = problem.rois.decoder;
  const std::vector<BoxTable>& tables = problem.rois.tables;
  const BoxTable& boxes = *std::find_if(
      tables.rbegin(), tables.rend(), [&](const BoxTable& table) { return table.first_roi <= k; });
  std::ostringstream message;
  message.precision(12);
  if (status == RoiStatus::kBadLevel) {
    message << problem.op << ": levels[" << k << "] must be an index into the " << decoder.levels
            << " features, got " << decoder.chosen_levels.at<int64_t>(k);
  } else {
    message << problem.op << ": the image index of boxes row " << k
            << " must be -1 (padding) or within the batch of " << decoder.images << ", got "
            << boxes.image_of(k - boxes.first_roi);
  }
  throw std::out_of_range(message.str());
}

template <typename RoiType>
void decode(const RoiSource& source, BoxTable boxes, Span rows, RoiType* rois) {
  const auto decode_as = [&](DType dtype) {
    boxes.table.dtype = dtype;
    for (int row = rows.begin; row < rows.end; ++row) {
      rois[row] = decode_roi<RoiType>(source.decoder, source.format, boxes, row);
    }
  };
  // A constant type spares each coordinate a switch.
  boxes.table.dtype == DType::kFloat32 ? decode_as(DType::kFloat32) : decode_as(boxes.table.dtype);
}

template <typename RoiType>
const RoiType* decode(const RoiSource& source, RoiType* rois) {
  for (const BoxTable& boxes : source.tables) {
    for_each_span(boxes.table.rows, tuning::kRoisPerTask,
                  [&](Span rows) { decode(source, boxes, rows, rois + boxes.first_roi); });
  }
  return rois;
}

// Rejected ROIs come after the last plane.
template <typename RoiType>
Buckets sort_by_plane(const RoiProblem& problem, const RoiType* rois) {
  const RoiDecoder& decoder = problem.rois.decoder;
  return {problem.rois.count, decoder.planes() + 1, [&](int k) {
            return rois[k].status == RoiStatus::kValid ? decoder.plane_of(rois[k])
                                                       : decoder.planes();
          }};
}

}  // namespace

template <typename RoiType>
DecodedRois<RoiType>::DecodedRois(const RoiProblem& problem)
    : count_(problem.rois.count),
      images_(problem.rois.decoder.images),
      plane_count_(problem.rois.decoder.planes()),
      rois_(decode(problem.rois, memory_.reserve(problem.rois.count))),
      planes_(sort_by_plane(problem, rois_)) {
  for (const int k : rejected()) {
    const RoiStatus status = rois_[k].status;
    if (status == RoiStatus::kBadImage || status == RoiStatus::kBadLevel)
      refuse(problem, k, status);
  }
}

template class DecodedRois<Roi>;
template class DecodedRois<RotatedRoi>;

}  // namespace detection_ops::cpu
