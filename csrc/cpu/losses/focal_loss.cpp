// Focal loss, a tile at a time. A tile's one-hot targets, and its inputs unless they are dense and
// of the type to compute in, are staged in L1. Bound by arithmetic, and by the result's page
// faults.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "cpu/common/memory.h"
#include "cpu/common/threads.h"
#include "cpu/losses/simd/kernels.h"
#include "cpu/losses/solve.h"
#include "cpu/losses/tuning.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {
namespace {

using tuning::kFocalTile;

// Whole rows or part of one, and so contiguous in the result.
struct Tile {
  Span rows;
  Span columns;

  int size() const { return rows.size() * columns.size(); }
};

// Returns a tile's values, dense. They are in `buffer` if they had to be copied.
template <typename T>
const Wide<T>* stage(const View2d& view, const Tile& tile, Wide<T>* buffer) {
  const T* first = static_cast<const T*>(view.data) + tile.rows.begin * view.row_stride +
                   tile.columns.begin * view.column_stride;
  if constexpr (std::is_same_v<T, Wide<T>>) {
    const bool dense = view.column_stride == 1 &&
                       (tile.rows.size() == 1 || view.row_stride == tile.columns.size());
    if (dense) return first;
  }
  if (view.row_stride == 0 && view.column_stride == 0) {  // the gradient of a sum
    std::fill_n(buffer, tile.size(), widen(*first));
  } else {
    const CopyKernels<T>& copies = simd_table<CopySimd>();
    copies.pack({first, view.row_stride, view.column_stride}, tile.rows.size(), tile.columns.size(),
                buffer);
  }
  return buffer;
}

// Before any thread starts, so that the first bad row is the one named.
void check_labels(const FocalLoss& problem) {
  for (int row = 0; row < problem.labels.rows; ++row) {
    if (const int64_t label = problem.label(row); label > problem.classes) {
      throw std::out_of_range(
          std::string(problem.is_backward() ? "focal_loss_backward" : "focal_loss") + ": labels[" +
          std::to_string(row) + "] must be a class, " + std::to_string(problem.classes) +
          " (background) or negative (ignored), got " + std::to_string(label));
    }
  }
}

template <typename T>
void run_tile(const FocalLoss& problem, const Tile& tile) {
  using W = Wide<T>;
  alignas(kCacheLine) W logits[kFocalTile], grad[kFocalTile], targets[kFocalTile], wide[kFocalTile];
  const int width = tile.columns.size();
  const auto row_start = [&](int row) { return (row - tile.rows.begin) * width; };
  std::fill_n(targets, tile.size(), W{0});
  bool ignores = false;
  for (int row = tile.rows.begin; row < tile.rows.end; ++row) {
    const int64_t label = problem.label(row);
    ignores |= label < 0;
    if (label >= tile.columns.begin && label < tile.columns.end) {
      targets[row_start(row) + label - tile.columns.begin] = 1;
    }
  }

  T* result = static_cast<T*>(problem.result) + int64_t{tile.rows.begin} * problem.classes +
              tile.columns.begin;
  W* values = wide;
  if constexpr (std::is_same_v<T, W>) values = result;
  const LossKernels<W>& kernels = simd_table<LossSimd>();
  kernels.focal_loss(problem.rule<W>(), stage<T>(problem.logits, tile, logits), targets,
                     problem.is_backward() ? stage<T>(problem.grad, tile, grad) : nullptr,
                     tile.size(), values);
  for (int row = tile.rows.begin; ignores && row < tile.rows.end; ++row) {
    if (problem.label(row) < 0) std::fill_n(values + row_start(row), width, W{0});
  }
  if constexpr (!std::is_same_v<T, W>) {
    const CopyKernels<T>& copies = simd_table<CopySimd>();
    copies.unpack(values, tile.size(), 1, {result, 1, 1});
  }
}

template <typename T>
void run(const FocalLoss& problem) {
  const int rows = problem.logits.rows;
  prefer_huge_pages(problem.result, int64_t{rows} * problem.classes * int64_t{sizeof(T)});
  const int width = min(problem.classes, kFocalTile);
  const int height = kFocalTile / width;
  const int across = ceil_div(problem.classes, width);
  const int64_t tiles = int64_t{ceil_div(rows, height)} * across;
  const int64_t per_task = clamp(ceil_div(tiles, thread_count()), tuning::kFocalMinTilesPerTask,
                                 tuning::kFocalMaxTilesPerTask);
  for_each_task(ceil_div(tiles, per_task), [&](int64_t task) {
    for (int64_t i = task * per_task; i < min((task + 1) * per_task, tiles); ++i) {
      const int top = static_cast<int>(i / across) * height;
      const int left = static_cast<int>(i % across) * width;
      run_tile<T>(problem,
                  {{top, min(top + height, rows)}, {left, min(left + width, problem.classes)}});
    }
  });
}

}  // namespace

void solve(const FocalLoss& problem) {
  check_labels(problem);
  visit_floating(problem.logits.dtype, [&](auto value) { run<decltype(value)>(problem); });
}

}  // namespace detection_ops::cpu
