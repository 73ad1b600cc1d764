// Greedy NMS in linear memory: sort by score, then suppress pairwise or through a BVH.
#include "cuda/boxes/nms.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

template <typename Geometry>
void suppress(const Nms& problem, int* length, Context& context) {
  const int count = problem.boxes.rows;
  const bool large = count > tuning::kPairwiseMaxCount || variants::bvh.wanted(false);
  const auto run = variants::bvh.record(large) ? nms_bvh<Geometry> : nms_pairwise<Geometry>;
  run({rank_by_score<Geometry>(problem, context), Geometry::from(problem.rule), count,
       problem.max_output, problem.kept, length},
      context);
}

}  // namespace

int run_nms(const char* op, const Nms& problem, Context& context) {
  ResultLength length(op, context);
  visit_geometry(problem.format, problem.in_float64(), [&](auto geometry) {
    suppress<decltype(geometry)>(problem, length.address(), context);
  });
  return length.wait();
}

int solve(const Nms& problem, Context& context) {
  return run_nms("nms", problem, context);
}

}  // namespace detection_ops::cuda
