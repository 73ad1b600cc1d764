// Pairwise IoU, cache-blocked: a task holds some columns in L1 and writes their part of some rows.
// Upright boxes are bound by the stores and by the page faults on a fresh result, and rotated ones
// by clipping.
#include <array>

#include "cpu/boxes/box_list.h"
#include "cpu/boxes/solve.h"
#include "cpu/boxes/tuning.h"
#include "cpu/common/memory.h"
#include "cpu/common/threads.h"

namespace detection_ops::cpu {
namespace {

template <typename Geometry>
void load(const Geometry& overlap, BoxSets sets, int set, Span span, BoxList<Geometry>& boxes) {
  const auto load_as = [&](DType dtype) {
    sets.boxes.dtype = dtype;
    boxes.assign(overlap, span.size(),
                 [&](int i) { return sets.box(overlap, set, span.begin + i); });
  };
  // A constant type spares each coordinate a switch.
  constexpr DType kUsual =
      std::is_same_v<typename Geometry::Scalar, double> ? DType::kFloat64 : DType::kFloat32;
  sets.boxes.dtype == kUsual ? load_as(kUsual) : load_as(sets.boxes.dtype);
}

// Has `compute(values)` fill in `count` results, which are `stride` apart.
template <typename T, typename Result, typename Compute>
void write(Result* to, int count, int64_t stride, const Compute& compute) {
  if constexpr (std::is_same_v<T, Result>) {
    if (stride == 1) return compute(to);
  }
  T values[tuning::kIouColumns];
  compute(values);
  for (int i = 0; i < count; ++i) to[i * stride] = static_cast<Result>(values[i]);
}

// Vectors run along the rows. Where those are too short, they run down the columns.
template <typename Geometry, typename Result>
void fill_tile(const BoxIou& problem, int set, Span rows, Span columns, BoxList<Geometry>& boxes) {
  using T = typename Geometry::Scalar;
  const BoxKernels<Geometry>& kernels = simd_table<BoxSimd>();
  const auto overlap = problem.geometry<Geometry>();
  const bool down = columns.size() < tuning::kIouMinRowLength && rows.size() > columns.size();
  const Metric metric = down ? transposed(problem.metric) : problem.metric;
  load(overlap, down ? problem.rows : problem.columns, set, down ? rows : columns, boxes);
  const Span lines = down ? columns : rows;
  for (int line = lines.begin; line < lines.end; ++line) {
    const auto box = (down ? problem.columns : problem.rows).box(overlap, set, line);
    Result* to =
        static_cast<Result*>(problem.iou) +
        (down ? problem.offset(set, rows.begin, line) : problem.offset(set, line, columns.begin));
    write<T>(to, boxes.size(), down ? problem.columns.count : 1, [&](T* values) {
      kernels.measure_row(metric, box, boxes.blocks(), boxes.size(), values);
    });
  }
}

Span tile(int64_t index, int size, int total) {
  return {static_cast<int>(index * size), static_cast<int>(min((index + 1) * size, total))};
}

template <typename Geometry, typename Result>
void fill_pairwise(const BoxIou& problem) {
  prefer_huge_pages(problem.iou, problem.offset(problem.batch, 0, 0) * int64_t{sizeof(Result)});
  const int width = min(problem.columns.count, tuning::kIouColumns);
  const int height = min(tuning::kIouPairsPerTask / width, tuning::kIouColumns);
  const int64_t across = ceil_div(problem.columns.count, width);
  const int64_t down = ceil_div(problem.rows.count, height);
  // Tasks that run together are in different rows where they can be, and so on different pages.
  for_each_task<BoxList<Geometry>>(problem.batch * across * down, [&](int64_t task, auto& boxes) {
    fill_tile<Geometry, Result>(problem, static_cast<int>(task / down / across),
                                tile(task % down, height, problem.rows.count),
                                tile(task / down % across, width, problem.columns.count), boxes);
  });
}

template <typename Geometry, typename Result>
void fill_paired(const BoxIou& problem) {
  using T = typename Geometry::Scalar;
  const BoxKernels<Geometry>& kernels = simd_table<BoxSimd>();
  const auto overlap = problem.geometry<Geometry>();
  const int64_t tiles = ceil_div(problem.rows.count, tuning::kIouColumns);
  using Lists = std::array<BoxList<Geometry>, 2>;
  for_each_task<Lists>(problem.batch * tiles, [&](int64_t task, Lists& lists) {
    const auto set = static_cast<int>(task / tiles);
    const Span rows = tile(task % tiles, tuning::kIouColumns, problem.rows.count);
    load(overlap, problem.rows, set, rows, lists[0]);
    load(overlap, problem.columns, set, rows, lists[1]);
    Result* to = static_cast<Result*>(problem.iou) + int64_t{set} * problem.rows.count + rows.begin;
    write<T>(to, rows.size(), 1, [&](T* values) {
      kernels.measure_pairs(problem.metric, lists[0].blocks(), lists[1].blocks(), rows.size(),
                            values);
    });
  });
}

}  // namespace

void solve(const BoxIou& problem) {
  problem.visit_types([&](auto geometry, auto result) {
    if (problem.paired) return fill_paired<decltype(geometry), decltype(result)>(problem);
    fill_pairwise<decltype(geometry), decltype(result)>(problem);
  });
}

void solve(const RotatedIouBackward& problem) {
  const int partners = problem.paired ? 1 : max(problem.others.count, 1);
  const int grain = max(tuning::kIouGradientsPerTask / partners, 1);
  const int64_t tiles = ceil_div(problem.own.count, grain);
  for_each_task(problem.batch * tiles, [&](int64_t task) {
    const Span rows = tile(task % tiles, grain, problem.own.count);
    for (int row = rows.begin; row < rows.end; ++row) {
      problem.write_gradient(static_cast<int>(task / tiles), row);
    }
  });
}

}  // namespace detection_ops::cpu
