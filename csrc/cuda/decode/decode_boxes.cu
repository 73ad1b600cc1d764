// Decoding an R-CNN's candidates. A thread takes a box, and a row of blocks an image.
#include "cuda/common/launch.cuh"
#include "cuda/decode/solve.h"

namespace detection_ops::cuda {
namespace {

template <typename T, typename Problem>
__global__ void decode_kernel(const __grid_constant__ Problem problem) {
  const int64_t box = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (box >= problem.boxes_per_image()) return;
  problem.template decode<T>(static_cast<int>(blockIdx.y), static_cast<int>(box));
}

template <typename Problem>
void decode_all(const Problem& problem, Context& context) {
  static_assert(sizeof(Problem) <= 4096, "the most that a kernel's arguments may take");
  LaunchConfig shape = elementwise_config(problem.boxes_per_image());
  shape.blocks_y = problem.images;
  problem.visit_type(
      [&](auto wide) { launch(decode_kernel<decltype(wide), Problem>, context, shape, problem); });
}

}  // namespace

void solve(const DecodeProposals& problem, Context& context) {
  decode_all(problem, context);
}

void solve(const DecodeDetections& problem, Context& context) {
  decode_all(problem, context);
}

}  // namespace detection_ops::cuda
