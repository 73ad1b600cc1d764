// Pairwise IoU, cache-blocked: a task holds some columns in L1 and writes their part of some rows.
// Bound by the stores, and by the page faults on a fresh result.
#include "cpu/boxes/box_list.h"
#include "cpu/boxes/solve.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/memory.h"
#include "cpu/common/threads.h"

namespace detection_ops::cpu {
namespace {

template <typename T>
void load(BoxSets sets, int set, Span span, BoxList<T>& boxes) {
  const auto load_as = [&](DType dtype) {
    sets.boxes.dtype = dtype;
    boxes.assign(OverlapRule{}.in<T>(), span.size(),
                 [&](int i) { return sets.box<T>(set, span.begin + i); });
  };
  // A constant type spares each coordinate a switch.
  constexpr DType kUsual = std::is_same_v<T, double> ? DType::kFloat64 : DType::kFloat32;
  sets.boxes.dtype == kUsual ? load_as(kUsual) : load_as(sets.boxes.dtype);
}

// Vectors run along the rows. Where those are too short, they run down the columns: IoU is
// symmetric to the bit.
template <typename T, typename Result>
void fill_tile(const BoxIou& problem, int set, Span rows, Span columns, BoxList<T>& boxes) {
  const BoxKernels<T>& compute = simd_table<BoxSimd>();
  const bool down = columns.size() < tuning::kIouMinRowLength && rows.size() > columns.size();
  load(down ? problem.rows : problem.columns, set, down ? rows : columns, boxes);
  const Span lines = down ? columns : rows;
  const int64_t stride = down ? problem.columns.count : 1;
  for (int line = lines.begin; line < lines.end; ++line) {
    const Box<T> box = (down ? problem.columns : problem.rows).box<T>(set, line);
    Result* to =
        static_cast<Result*>(problem.iou) +
        (down ? problem.offset(set, rows.begin, line) : problem.offset(set, line, columns.begin));
    if constexpr (std::is_same_v<T, Result>) {
      if (stride == 1) {
        compute.iou_row(box, boxes.blocks(), boxes.size(), to);
        continue;
      }
    }
    T wide[tuning::kIouColumns];
    compute.iou_row(box, boxes.blocks(), boxes.size(), wide);
    for (int i = 0; i < boxes.size(); ++i) to[i * stride] = static_cast<Result>(wide[i]);
  }
}

template <typename T, typename Result>
void fill(const BoxIou& problem) {
  prefer_huge_pages(problem.iou, problem.offset(problem.batch, 0, 0) * int64_t{sizeof(Result)});
  const int width = min(problem.columns.count, tuning::kIouColumns);
  const int height = min(tuning::kIouPairsPerTask / width, tuning::kIouColumns);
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
