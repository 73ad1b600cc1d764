// Greedy NMS in linear memory: sort by score, then suppress pairwise or through a BVH.
#include "cuda/boxes/nms.cuh"
#include "cuda/boxes/variants.h"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

template <typename T>
void suppress(const Nms& problem, int* length, Context& context) {
  const int count = problem.boxes.rows;
  const bool large = count > tuning::kPairwiseMaxCount || variants::bvh.wanted(false);
  const auto run = variants::bvh.record(large) ? nms_bvh<T> : nms_pairwise<T>;
  run({rank_by_score<T>(problem, context), problem.rule.in<T>(), count, problem.max_output,
       problem.kept, length},
      context);
}

}  // namespace

int run_nms(const char* op, const Nms& problem, Context& context) {
  ResultLength length(op, context);
  (problem.in_float64() ? suppress<double> : suppress<float>)(problem, length.address(), context);
  return length.wait();
}

int solve(const Nms& problem, Context& context) {
  return run_nms("nms", problem, context);
}

}  // namespace detection_ops::cuda
