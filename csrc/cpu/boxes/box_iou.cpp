// Pairwise IoU, cache-blocked: a task holds some columns in L1 and writes their part of some rows.
// Bound by the stores, and by the page faults on a fresh result.
#include <algorithm>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/solve.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/memory.h"
#include "cpu/common/threads.h"

namespace detection_ops::cpu {
namespace {

template <typename T, typename Result>
void fill_tile(const BoxIou& problem, int set, Span rows, Span columns, BoxList<T>& boxes) {
  const BoxKernels<T>& compute = simd_table<BoxSimd>();
  boxes.clear();
  for (int column = columns.begin; column < columns.end; ++column) {
    boxes.add(OverlapRule{}.in<T>(), problem.columns.box<T>(set, column));
  }
  for (int row = rows.begin; row < rows.end; ++row) {
    const Box<T> box = problem.rows.box<T>(set, row);
    Result* to = static_cast<Result*>(problem.iou) + problem.offset(set, row, columns.begin);
    if constexpr (std::is_same_v<T, Result>) {
      compute.iou_row(box, boxes.blocks(), boxes.size(), to);
    } else {
      T wide[tuning::kIouColumns];
      compute.iou_row(box, boxes.blocks(), boxes.size(), wide);
      std::transform(wide, wide + boxes.size(), to, [](T iou) { return static_cast<Result>(iou); });
    }
  }
}

template <typename T, typename Result>
void fill(const BoxIou& problem) {
  prefer_huge_pages(problem.iou, problem.offset(problem.batch, 0, 0) * int64_t{sizeof(Result)});
  const int width = min(problem.columns.count, tuning::kIouColumns);
  const int height = tuning::kIouPairsPerTask / max(width, kBlockSize);
  const int64_t across = ceil_div(problem.columns.count, width);
  const int64_t down = ceil_div(problem.rows.count, height);
  const auto tile = [](int64_t index, int size, int total) {
    return Span{static_cast<int>(index * size), static_cast<int>(min((index + 1) * size, total))};
  };
  // Tasks that run together are in different rows where they can be, and so on different pages.
  for_each_task<BoxList<T>>(problem.batch * across * down, [&](int64_t task, BoxList<T>& boxes) {
    fill_tile<T, Result>(problem, static_cast<int>(task / down / across),
                         tile(task % down, height, problem.rows.count),
                         tile(task / down % across, width, problem.columns.count), boxes);
  });
}

}  // namespace

void solve(const BoxIou& problem) {
  problem.visit_types(
      [&](auto wide, auto result) { fill<decltype(wide), decltype(result)>(problem); });
}

}  // namespace detection_ops::cpu
