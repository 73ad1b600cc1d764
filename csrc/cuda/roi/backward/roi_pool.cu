// ROIPool's backward pass: picks the design.
#include "cuda/roi/backward/roi_pool.cuh"
#include "cuda/roi/backward/sorted_scatter.cuh"
#include "cuda/roi/variants.h"

namespace detection_ops::cuda {

void solve(const RoiPoolBackward& problem, Context& context) {
  if (problem.rois.count == 0) return clear_gradients(problem, context);
  const View4d& maps = problem.features.maps[0];
  const int64_t elements = problem.pooled.elements();
  const bool sparse = maps.elements() >= tuning::kSortMinMapElements &&
                      maps.elements() / tuning::kSortMinPixelsPerBin >= elements;
  // A tile then pays more to find an ROI than to add it, and an ROI may cover many tiles.
  const bool small_outputs = problem.rois.count >= tuning::kSortMinRois &&
                             elements / problem.rois.count <= tuning::kSortMaxItemsPerRoi &&
                             kSortBytes * elements <= scratch_bound(problem);
  const bool sorts =
      can_sort(problem, elements) && variants::sorted_scatter.choose(sparse || small_outputs);
  (sorts ? sort_maxima : gather_maxima)(problem, context);
}

}  // namespace detection_ops::cuda
