// ROIAlign's backward pass: picks the design.
#include "cuda/roi/backward/roi_align.cuh"
#include "cuda/roi/backward/sorted_scatter.cuh"

namespace detection_ops::cuda {
namespace {

// With so few taps, a tile pays more to find an ROI than to add it, and an ROI may cover many
// tiles.
bool should_sort(const RoiAlignBackward& problem) {
  const View4d& grad = problem.pooled;
  const int ratio = problem.grid.sampling_ratio;
  if (ratio == 0 || ratio > tuning::kFewSamples || grad.channels > tuning::kSortMaxChannels)
    return false;
  const int64_t taps = max_taps_per_bin(problem.grid) * grad.area();
  if (taps > INT32_MAX / grad.count || !can_sort(problem, taps * grad.count)) return false;
  const int bytes = kSortBytes + wide_size(problem.dtype);
  return variants::sorted_scatter.choose(grad.count >= tuning::kSortMinRois &&
                                         taps <= tuning::kSortMaxItemsPerRoi &&
                                         bytes * taps * grad.count <= scratch_bound(problem));
}

bool suits_narrow(const RoiAlignBackward& problem) {
  const View4d& grad = problem.pooled;
  // Its large tiles would be too few to share out a crowd.
  if (problem.features.maps[0].area() <= tuning::kWideMaxSmallMap &&
      grad.count > tuning::kUnscheduledMaxRois) {
    return false;
  }
  // A thread would walk too many bins by itself.
  if (grad.area() >= tuning::kNarrowDenseBins && grad.channels > tuning::kNarrowMaxDenseChannels) {
    return false;
  }
  if (grad.area() >= tuning::kNarrowHugeBins && grad.count <= tuning::kNarrowFewRois &&
      grad.count * grad.area() / 4 >= count_pixels(problem.features)) {
    return false;
  }
  // It skips the ROIs whose samples all miss a tile.
  const int ratio = problem.grid.sampling_ratio;
  const bool few_taps =
      ratio > 0 && ratio <= tuning::kFewSamples &&
      max_taps_per_bin(problem.grid) * grad.area() <= tuning::kNarrowMaxSparseTaps &&
      grad.count * grad.area() <= count_pixels(problem.features);
  return grad.channels <= tuning::kNarrowMaxChannels || few_taps || is_sparse(problem);
}

}  // namespace

void solve(const RoiAlignBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  if (should_sort(problem)) return sort_taps(problem, context);
  const View4d grad = gradient_to_gather(problem, context);
  const bool narrow = variants::narrow.choose(suits_narrow(problem));
  (narrow ? gather_narrow : gather_wide)(problem, grad, context);
}

}  // namespace detection_ops::cuda
