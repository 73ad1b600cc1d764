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
  const int bytes = kSortBytes + sum_bytes(problem);
  return variants::sorted_scatter.choose(grad.count >= tuning::kSortMinRois &&
                                         taps <= tuning::kSortMaxItemsPerRoi &&
                                         bytes * taps * grad.count <= scratch_bound(problem));
}

}  // namespace

void solve(const RoiAlignBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  if (should_sort(problem)) return sort_taps(problem, context);
  const View4d grad = gradient_to_gather(problem, context);
  const bool narrow =
      variants::narrow.choose(grad.channels <= tuning::kNarrowMaxChannels || is_sparse(problem));
  (narrow ? gather_narrow : gather_wide)(problem, grad, context);
}

}  // namespace detection_ops::cuda
