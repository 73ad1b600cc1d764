// Decoding an R-CNN's candidates. A task takes a run of one image's boxes.
#include "cpu/common/threads.h"
#include "cpu/decode/solve.h"
#include "cpu/decode/tuning.h"

namespace detection_ops::cpu {
namespace {

template <typename Problem>
void decode_all(const Problem& problem) {
  const int64_t boxes = problem.boxes_per_image();
  const int64_t runs = ceil_div(boxes, tuning::kBoxesPerTask);
  problem.visit_type([&](auto wide) {
    for_each_task(problem.images * runs, [&](int64_t task) {
      const auto image = static_cast<int>(task / runs);
      const int64_t first = task % runs * tuning::kBoxesPerTask;
      for (int64_t box = first; box < min(first + tuning::kBoxesPerTask, boxes); ++box) {
        problem.template decode<decltype(wide)>(image, static_cast<int>(box));
      }
    });
  });
}

}  // namespace

void solve(const DecodeProposals& problem) {
  decode_all(problem);
}

void solve(const DecodeDetections& problem) {
  decode_all(problem);
}

}  // namespace detection_ops::cpu
