// Focal loss, as one elementwise kernel over the flattened result. A thread takes 16 bytes of it,
// which may straddle rows, so loads and stores are coalesced for any number of classes. The one-hot
// targets exist only as a bitmask in a register. Bound by memory bandwidth in float32, and by
// instruction issue in the half types.
#include "cuda/common/division.cuh"
#include "cuda/common/launch.cuh"
#include "cuda/common/vector.cuh"
#include "cuda/losses/solve.h"
#include "cuda/losses/tuning.h"

namespace detection_ops::cuda {
namespace {

// The rows of one launch, whose elements an int can count.
struct Slice {
  Span rows;
  int elements;
  FastDivmod by_classes;
};

// Where a thread's elements start, and how many it has.
struct Position {
  int row;
  int column;
  int count;
};

// A bit for each of a thread's elements.
struct LabelMasks {
  unsigned positive;
  unsigned ignored;
  unsigned invalid;
};

__device__ __forceinline__ LabelMasks read_labels(const FocalLoss& problem, Position at) {
  LabelMasks masks = {};
#pragma unroll 1
  for (int start = -at.column; start < at.count; start += problem.classes, ++at.row) {
    const int64_t label = problem.label(at.row);
    const unsigned in_row = (1U << min(start + problem.classes, at.count)) - (1U << max(start, 0));
    if (label < 0) {
      masks.ignored |= in_row;
    } else if (label > problem.classes) {
      masks.invalid |= in_row;
    } else if (const int i = start + static_cast<int>(label); i >= 0 && i < at.count) {
      masks.positive |= in_row & 1U << i;  // the background's place is in the next row
    }
  }
  return masks;
}

template <typename T, int kWidth>
__device__ __forceinline__ bool is_whole_word(const T* address, Position at) {
  return at.count == kWidth && reinterpret_cast<uintptr_t>(address) % (kWidth * sizeof(T)) == 0;
}

template <typename T, int kWidth>
__device__ __forceinline__ Vec<T, kWidth> load(const View2d& view, int classes, Position at) {
  const T* from =
      static_cast<const T*>(view.data) + at.row * view.row_stride + at.column * view.column_stride;
  const bool dense = view.column_stride == 1 && view.row_stride == classes;
  if (dense && is_whole_word<T, kWidth>(from, at)) return load_if<kWidth>(true, from);
  Vec<T, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    values.at[i] = load_if<1>(i < at.count, from).at[0];
    from += view.column_stride;
    if (++at.column == classes) {
      at.column = 0;
      from += view.row_stride - classes * view.column_stride;
    }
  }
  return values;
}

template <typename T, bool kBackward, bool kSquares>
__global__ void __launch_bounds__(tuning::kFocalThreads)
    focal_loss_kernel(const __grid_constant__ FocalLoss problem, FocalRule<Wide<T>> rule,
                      Slice slice) {
  constexpr int kWidth = 16 / sizeof(T);
  const int first = (blockIdx.x * tuning::kFocalThreads + threadIdx.x) * kWidth;
  if (first >= slice.elements) return;
  const auto [row, column] = slice.by_classes.divmod(first);
  const Position at = {slice.rows.begin + row, column, min(slice.elements - first, kWidth)};

  const auto logits = load<T, kWidth>(problem.logits, problem.classes, at);
  Vec<T, kWidth> grad = {};
  if constexpr (kBackward) grad = load<T, kWidth>(problem.grad, problem.classes, at);
  const LabelMasks masks = read_labels(problem, at);

  Vec<Wide<T>, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const bool positive = (masks.positive >> i & 1) != 0;
    values.at[i] = rule.template evaluate<kBackward, kSquares>(widen(logits.at[i]), positive);
    if constexpr (kBackward) values.at[i] = widen(grad.at[i]) * values.at[i];
  }
  if ((masks.ignored | masks.invalid) != 0) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if ((masks.ignored >> i & 1) != 0) values.at[i] = 0;
      if ((masks.invalid >> i & 1) != 0) values.at[i] = quiet_nan<Wide<T>>();
    }
  }

  const Vec<T, kWidth> results = narrow_each<T>(values);
  T* to = static_cast<T*>(problem.result) + int64_t{slice.rows.begin} * problem.classes + first;
  if (is_whole_word<T, kWidth>(to, at)) return store(to, results);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (i < at.count) to[i] = results.at[i];
  }
}

template <typename T, bool kBackward>
void run(const FocalLoss& problem, Context& context) {
  constexpr int kPerBlock = tuning::kFocalThreads * 16 / sizeof(T);
  const auto rule = problem.rule<Wide<T>>();
  const auto kernel = rule.squares() ? focal_loss_kernel<T, kBackward, true>
                                     : focal_loss_kernel<T, kBackward, false>;
  // A multiple of 8 rows keeps the next slice aligned.
  const int height = max((1 << 30) / problem.classes / 8 * 8, 1);
  for (Span rows = {0, 0}; rows.end < problem.logits.rows;) {
    rows = {rows.end, rows.end + min(height, problem.logits.rows - rows.end)};
    const Slice slice = {rows, rows.size() * problem.classes, FastDivmod(problem.classes)};
    launch(kernel, context, {ceil_div(slice.elements, kPerBlock), 1, tuning::kFocalThreads},
           problem, rule, slice);
  }
}

}  // namespace

void solve(const FocalLoss& problem, Context& context) {
  visit_floating(problem.logits.dtype, [&](auto value) {
    using T = decltype(value);
    (problem.is_backward() ? run<T, true> : run<T, false>)(problem, context);
  });
}

}  // namespace detection_ops::cuda
