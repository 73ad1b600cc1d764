// Greedy NMS in linear memory: sort by score, then suppress pairwise or through a BVH.
#include "cuda/boxes/nms.cuh"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

template <typename T>
void suppress(const Nms& problem, int* length, Context& context) {
  const int count = problem.boxes.rows;
  const auto run = count <= tuning::kPairwiseMaxCount ? nms_pairwise<T> : nms_bvh<T>;
  run({rank_by_score<T>(problem, context), problem.rule.in<T>(), count, problem.max_output,
       problem.kept, length},
      context);
}

}  // namespace

int solve(const Nms& problem, Context& context) {
  ResultLength length("nms", context);
  (problem.in_float64() ? suppress<double> : suppress<float>)(problem, length.address(), context);
  return length.wait();
}

}  // namespace detection_ops::cuda
