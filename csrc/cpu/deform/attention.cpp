// Multi-scale deformable attention. A slice is one head of one image.
//
// A head's pixels lie M * D apart, so in place they use only one in M of a cache's sets. Where they
// are sampled many times over, a few slices at a time are staged as dense maps, and so are their
// gradients.
#include "cpu/common/zero_fill.h"
#include "cpu/deform/backward.h"
#include "cpu/deform/forward.h"
#include "cpu/deform/solve.h"

namespace detection_ops::cpu {
namespace {

int64_t slice_count(const AttentionInputs& in) {
  return int64_t{in.batch} * in.heads;
}

// A slice's part of a dense [B, rows, M, columns] tensor, from `row` and `column` on.
template <typename Void>
Strided<Void> part_of(const AttentionInputs& in, Void* tensor, DType dtype, int64_t slice, int rows,
                      int row, int64_t columns, int64_t column) {
  const int64_t head = (slice / in.heads * rows + row) * in.heads + slice % in.heads;
  return {tensor, dtype, head * columns + column, in.heads * columns, 1};
}

// A tile's part of [B, Q, M, T, depth].
template <typename Void>
Strided<Void> points_of(const AttentionInputs& in, Void* tensor, DType dtype,
                        const SampleTile& tile, int64_t depth) {
  return part_of(in, tensor, dtype, tile.slice, in.queries, tile.rows.begin, in.points * depth,
                 tile.points.begin * depth);
}

Strided<const void> values_of(const AttentionInputs& in, int64_t slice, int pixel) {
  const auto image = static_cast<int>(slice / in.heads), head = static_cast<int>(slice % in.heads);
  return {in.value.data, in.value.dtype, in.value.offset(image, pixel, head), in.value.strides[1],
          1};
}

Strided<void> grad_values_of(const AttentionBackward& problem, int64_t slice, int pixel) {
  const AttentionInputs& in = problem.inputs;
  return part_of(in, problem.grad_value, in.value.dtype, slice, in.length, pixel, in.channels, 0);
}

// Dense [S, D] maps for some slices.
template <typename W>
class StagedMaps {
 public:
  explicit StagedMaps(const AttentionInputs& in) : length_(in.length), channels_(in.channels) {}

  bool empty() const { return slices_.count == 0; }
  int64_t map_size() const { return int64_t{length_} * channels_; }
  W* map(int64_t slice) const { return data_ + (slice - slices_.first) * map_size(); }

  void assign(Slices slices) {
    slices_ = slices;
    data_ = memory_.reserve(slices.count * map_size());
  }

  // Calls `copy(slice, first pixel, pixels, their values)` in parallel. A task takes the same
  // pixels of all the slices, since those are neighbours in the tensor.
  template <typename Copy>
  void for_each_run(const Copy& copy) const {
    const int64_t grain =
        ceil_div(int64_t{tuning::kStagedValuesPerTask}, slices_.count * channels_);
    for_each_span(length_, static_cast<int>(grain), [&](Span pixels) {
      for (int64_t slice = slices_.first; slice < slices_.first + slices_.count; ++slice) {
        copy(slice, pixels.begin, pixels.size(), map(slice) + int64_t{pixels.begin} * channels_);
      }
    });
  }

 private:
  int length_, channels_;
  Slices slices_{0, 0};
  Scratch<W> memory_;
  W* data_ = nullptr;
};

// The `Op` of pass.h.
template <typename Real>
class AttentionSamples {
 public:
  using W = Real;

  explicit AttentionSamples(const AttentionInputs& in) : in_(in), staged_(in) {}

  // Until the next call, only these slices may be sampled.
  void stage(Slices slices) {
    staged_.assign(slices);
    staged_.for_each_run([&](int64_t slice, int first, int pixels, W* to) {
      values_of(in_, slice, first).read(pixels, in_.channels, to);
    });
  }

  Tiling tiling() const { return {in_.queries, in_.points, in_.channels, /*sums_points=*/true}; }

  void lay_out(Span points, Samples<W>& samples) const {
    const AttentionLevels& levels = in_.levels;
    samples.normalized = true;
    for (int level = 0, first_pixel = 0; level < levels.count; ++level) {
      const int end = min(levels.first_point[level + 1], points.end);
      for (int point = max(levels.first_point[level], points.begin); point < end; ++point) {
        for (int i = point - points.begin; i < Samples<W>::kMax; i += points.size()) {
          samples.first_pixel[i] = first_pixel;
          samples.height[i] = levels.heights[level];
          samples.width[i] = levels.widths[level];
        }
      }
      first_pixel += levels.heights[level] * levels.widths[level];
    }
  }

  void read(const SampleTile& tile, Samples<W>& samples) const {
    const int rows = tile.rows.size(), points = tile.points.size();
    points_of(in_, in_.locations, in_.location_dtype, tile, 2)
        .read(rows, 2 * points, samples.coordinates);
    points_of(in_, in_.weights, in_.weight_dtype, tile, 1).read(rows, points, samples.weight);
  }

  SampledMap map(int64_t slice) const {
    if (!staged_.empty()) return {staged_.map(slice), kDTypeOf<W>, in_.channels, 0};
    return {values_of(in_, slice, 0).address(), in_.value.dtype, in_.value.strides[1], 0};
  }

  TileOutputs outputs(const SampleTile& tile) const {
    const int depth = in_.channels;
    const auto part = part_of<void>(in_, nullptr, in_.value.dtype, tile.slice, in_.queries,
                                    tile.rows.begin, depth, 0);
    return {part.dtype, tile.rows.size(), depth, part.offset, part.row_stride, depth, 0, 0};
  }

 private:
  const AttentionInputs& in_;
  StagedMaps<W> staged_;
};

// The `Gradients` of backward.h.
template <typename W>
struct AttentionGradients {
  const AttentionBackward& problem;
  const StagedMaps<W>& sums;

  bool of_samples() const { return problem.grad_locations || problem.grad_weights; }
  bool of_map() const { return problem.grad_value != nullptr; }

  void write(const SampleTile& tile, const Samples<W>& samples) const {
    const AttentionInputs& in = problem.inputs;
    const int rows = tile.rows.size(), points = tile.points.size();
    if (problem.grad_locations) {
      points_of(in, problem.grad_locations, in.location_dtype, tile, 2)
          .write(samples.grad_coordinates, rows, 2 * points);
    }
    if (problem.grad_weights) {
      points_of(in, problem.grad_weights, in.weight_dtype, tile, 1)
          .write(samples.grad_weight, rows, points);
    }
  }

  Rows<W> map(int64_t slice) const {
    if (!sums.empty()) return {sums.map(slice), problem.inputs.channels};
    const Strided<void> values = grad_values_of(problem, slice, 0);
    return {values.first<W>(), values.row_stride};
  }
};

bool staging_pays(const AttentionInputs& in) {
  const double samples = static_cast<double>(in.queries) * in.points;
  if (floating_size(in.value.dtype) == 2)
    return samples >= tuning::kHalfStagingMinSamplesPerPixel * in.length;
  return in.heads > 1 && samples >= tuning::kStagingMinSamplesPerPixel * in.length;
}

// Calls `run(slices)` on all of them or, if they are `staged`, on a few at a time.
template <typename W, typename Run>
void for_each_wave(const AttentionInputs& in, bool staged, const Run& run) {
  const int64_t count = slice_count(in), threads = thread_count();
  const int64_t bytes = int64_t{in.length} * in.channels * int64_t{sizeof(W)};
  const int64_t wave =
      staged ? max(tuning::kStagedSliceBytes / bytes / threads, 1) * threads : count;
  for (int64_t first = 0; first < count; first += wave)
    run(Slices{first, min(wave, count - first)});
}

// For a [B, rows, M, columns] result.
void prepare_result(const AttentionInputs& in, void* result, DType dtype, int rows,
                    int64_t columns) {
  if (result == nullptr) return;
  const int64_t bytes = slice_count(in) * rows * columns * floating_size(dtype);
  prefer_huge_pages(result, bytes);
  touch_huge_pages(result, bytes);
}

template <typename W>
void run(const AttentionForward& problem) {
  const AttentionInputs& in = problem.inputs;
  prepare_result(in, problem.output, in.value.dtype, in.queries, in.channels);
  const bool stages = variants::staged_values.choose(staging_pays(in));
  AttentionSamples<W> op(in);
  for_each_wave<W>(in, stages, [&](Slices slices) {
    if (stages) op.stage(slices);
    sample_forward(op, slices, problem.output);
  });
}

template <typename W>
void run(const AttentionBackward& problem) {
  const AttentionInputs& in = problem.inputs;
  prepare_result(in, problem.grad_value, in.value.dtype, in.length, in.channels);
  prepare_result(in, problem.grad_locations, in.location_dtype, in.queries, int64_t{2} * in.points);
  prepare_result(in, problem.grad_weights, in.weight_dtype, in.queries, in.points);

  AttentionSamples<W> op(in);
  StagedMaps<W> sums(in);
  const AttentionGradients<W> gradients{problem, sums};
  const bool stages_values =
      gradients.of_samples() && variants::staged_values.choose(staging_pays(in));
  const bool stages_sums = gradients.of_map() && (in.value.dtype != kDTypeOf<W> ||
                                                  variants::staged_sums.choose(staging_pays(in)));
  const int64_t map_bytes = sums.map_size() * int64_t{sizeof(W)};
  if (gradients.of_map() && !stages_sums)
    zero_fill(problem.grad_value, slice_count(in) * map_bytes);

  SamplingBackward backward(op, problem.grad_output, gradients);
  for_each_wave<W>(in, stages_values || stages_sums, [&](Slices slices) {
    if (stages_values) op.stage(slices);
    if (!stages_sums) return backward.run(slices);
    sums.assign(slices);
    zero_fill(sums.map(slices.first), slices.count * map_bytes);
    backward.run(slices);
    sums.for_each_run([&](int64_t slice, int first, int pixels, const W* from) {
      grad_values_of(problem, slice, first).write(from, pixels, in.channels);
    });
  });
}

}  // namespace

void solve(const AttentionForward& problem) {
  problem.inputs.value.dtype == DType::kFloat64 ? run<double>(problem) : run<float>(problem);
}

void solve(const AttentionBackward& problem) {
  problem.inputs.value.dtype == DType::kFloat64 ? run<double>(problem) : run<float>(problem);
}

}  // namespace detection_ops::cpu
