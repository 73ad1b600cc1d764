// Deformable attention, and the deformable convolution's im2col and col2im.

#include <cmath>

#include "cpu/deform/solve.h"
#include "trial.h"

namespace detection_ops::native {

namespace {

// How many of a problem's inputs are hostile. With many, most results are NaN.
enum class Hostility : uint8_t { kNone, kPositions, kAll };

std::vector<double> draw_values(Trial& trial, int64_t size, bool hostile) {
  std::vector<double> values(size);
  for (double& value : values) {
    value = hostile && trial.one_in(500) ? trial.hostile() : trial.between(-1, 1);
  }
  return values;
}

// Within `limit` of `centre`. Some are multiples of `step`, and so on pixels and borders.
double draw_position(Trial& trial, double centre, double limit, double step, Hostility hostility) {
  if (hostility != Hostility::kNone && trial.one_in(60)) return trial.hostile();
  const double position = centre + trial.between(-limit, limit);
  return trial.one_in(8) ? std::floor(position / step) * step : position;
}

DType same_or_any(Trial& trial, DType dtype) {
  return trial.one_in(2) ? dtype : trial.any(kFloatingTypes);
}

struct AttentionShape {
  int batch, heads, channels, queries, levels, most_points;
};

AttentionInputs draw_attention(Trial& trial) {
  const DType dtype = trial.each(kFloatingTypes);
  const AttentionShape shape = trial.each<AttentionShape>({
      {2, 3, 32, 40, 4, 5},
      {2, 9, 32, 2, 3, 4},    // too few samples to stage the values
      {1, 1, 1, 5000, 3, 8},  // one slice, which the threads share
      {1, 2, 63, 700, 2, 6},
      {3, 2, 5, 3, kMaxAttentionLevels, 60},  // a query spans tiles
      {1, 2, 300, 150, 1, 1},
  });
  const Hostility hostility =
      trial.each({Hostility::kNone, Hostility::kPositions, Hostility::kAll});

  AttentionInputs in{};
  in.batch = shape.batch;
  in.heads = shape.heads;
  in.channels = shape.channels;
  in.queries = shape.queries;
  in.levels.count = shape.levels;
  for (int level = 0; level < shape.levels; ++level) {
    // Later levels may have no pixels, or no points.
    const int least = level == 0 ? 1 : 0;
    in.levels.heights[level] = least + trial.any({0, 1, 4, 7, 15});
    in.levels.widths[level] = trial.any({1, 2, 8, 21});
    in.length += in.levels.heights[level] * in.levels.widths[level];
    in.points += max(least, trial.below(shape.most_points + 1));
    in.levels.first_point[level + 1] = in.points;
  }

  const int64_t head = in.channels + trial.any({0, 0, 3}), pixel = head * in.heads;
  const int64_t image = pixel * in.length;
  const int64_t extent = image * in.batch - (head - in.channels);
  const bool hostile = hostility == Hostility::kAll;
  in.value = {
      trial.input(dtype, draw_values(trial, extent, hostile)), {image, pixel, head, 1}, dtype};
  const int64_t samples = int64_t{in.batch} * in.queries * in.heads * in.points;
  std::vector<double> locations(2 * samples);
  for (double& location : locations) location = draw_position(trial, 0.5, 0.7, 1.0 / 16, hostility);
  in.location_dtype = same_or_any(trial, DType::kFloat32);
  in.weight_dtype = same_or_any(trial, dtype);
  in.locations = trial.input(in.location_dtype, locations);
  in.weights = trial.input(in.weight_dtype, draw_values(trial, samples, hostile));
  return in;
}

OPS_CASE(ms_deform_attn, trial) {
  const AttentionInputs in = draw_attention(trial);
  const int64_t size = int64_t{in.batch} * in.queries * in.heads * in.channels;
  const AttentionForward problem{in, trial.output(in.value.dtype, size)};
  cpu::solve(problem);
  trial.record(in.value.dtype, problem.output, size);
}

OPS_CASE(ms_deform_attn_backward, trial) {
  AttentionBackward problem{};
  const AttentionInputs& in = problem.inputs = draw_attention(trial);
  const int64_t slices = int64_t{in.batch} * in.heads, samples = slices * in.queries * in.points;
  const bool hostile = trial.one_in(4);
  problem.grad_output =
      trial.input(in.value.dtype, draw_values(trial, slices * in.queries * in.channels, hostile));
  const struct {
    void*& data;
    DType dtype;
    int64_t size;
  } gradients[] = {{problem.grad_value, in.value.dtype, slices * in.length * in.channels},
                   {problem.grad_locations, in.location_dtype, 2 * samples},
                   {problem.grad_weights, in.weight_dtype, samples}};
  for (const auto& [data, dtype, size] : gradients) {
    if (!trial.one_in(5)) data = trial.output(dtype, size);
  }
  cpu::solve(problem);
  for (const auto& [data, dtype, size] : gradients) {
    if (data) trial.record(dtype, data, size);
  }
}

struct ConvShape {
  int images, channels, groups, offset_groups, kernel_y, kernel_x, side;
};

ConvInputs draw_convolution(Trial& trial) {
  ConvInputs in{};
  in.dtype = trial.each(kFloatingTypes);
  const ConvShape shape = trial.each<ConvShape>({
      {1, 40, 1, 1, 3, 3, 36},  // one slice, which the threads share
      {2, 64, 1, 2, 3, 3, 6},
      {2, 12, 12, 1, 3, 2, 9},  // depthwise
      {1, 60, 10, 4, 1, 3, 8},  // groups that cut across offset groups
      {3, 6, 2, 6, 1, 1, 11},
      {1, 3, 1, 1, 17, 17, 3},  // a pixel spans tiles
      {1, 1030, 2, 1, 7, 5, 2},
  });
  const Hostility hostility =
      trial.each({Hostility::kNone, Hostility::kPositions, Hostility::kAll});
  const bool hostile = hostility == Hostility::kAll;
  in.groups = shape.groups;
  in.offset_groups = shape.offset_groups;

  const int height = shape.side, width = shape.side + trial.below(4);
  const auto draw_axis = [&](int kernel) {
    const int dilation = trial.any({1, 1, 2});
    return ConvAxis{kernel, trial.any({1, 1, 2}), kernel / 2 * dilation, dilation};
  };
  const auto output_size = [](const ConvAxis& axis, int size) {
    return (size + 2 * axis.padding - (axis.kernel - 1) * axis.dilation - 1) / axis.stride + 1;
  };
  in.y = draw_axis(shape.kernel_y);
  in.x = draw_axis(shape.kernel_x);
  const auto draw = [&] { return draw_values(trial, 1, hostile)[0]; };
  // It may be a crop of wider maps.
  const Shape whole = {shape.images, shape.channels, height, width + trial.any({0, 0, 2})};
  in.input = trial.input_4d(in.dtype, whole, Layout::kChannelsLast, draw);
  in.input.width = width;

  const int taps = shape.offset_groups * shape.kernel_y * shape.kernel_x;
  Shape planes = {shape.images, 2 * taps, output_size(in.y, height), output_size(in.x, width)};
  constexpr Layout kLayouts[] = {Layout::kContiguous, Layout::kChannelsLast, Layout::kGapped};
  in.offset_dtype = same_or_any(trial, in.dtype);
  in.mask_dtype = same_or_any(trial, in.dtype);
  in.offset = trial.input_4d(in.offset_dtype, planes, trial.any(kLayouts),
                             [&] { return draw_position(trial, 0, 4, 1, hostility); });
  planes.channels = taps;
  if (!trial.one_in(3)) in.mask = trial.input_4d(in.mask_dtype, planes, trial.any(kLayouts), draw);
  return in;
}

// Calls `run(size of the columns)` with `in.pixels` set to each of one or two chunks.
template <typename Run>
void for_each_chunk(Trial& trial, ConvInputs& in, const Run& run) {
  const auto pixels = static_cast<int>(in.offset.area());
  const int cut = trial.one_in(2) ? 0 : trial.below(pixels);
  for (const Span chunk : {Span{0, cut}, Span{cut, pixels}}) {
    if (chunk.empty()) continue;
    in.pixels = chunk;
    run(int64_t{in.input.count} * chunk.size() * in.y.kernel * in.x.kernel * in.input.channels);
  }
}

OPS_CASE(deform_im2col, trial) {
  DeformIm2Col problem{draw_convolution(trial), nullptr};
  for_each_chunk(trial, problem.inputs, [&](int64_t size) {
    problem.columns = trial.output(problem.inputs.dtype, size);
    cpu::solve(problem);
    trial.record(problem.inputs.dtype, problem.columns, size);
  });
}

OPS_CASE(deform_col2im, trial) {
  DeformCol2Im problem{};
  ConvInputs& in = problem.inputs = draw_convolution(trial);
  const DType wide = in.dtype == DType::kFloat64 ? in.dtype : DType::kFloat32;
  const Layout layout = trial.any({Layout::kContiguous, Layout::kChannelsLast});
  const struct {
    View4d& gradient;
    const View4d& input;
    DType dtype;
    Layout layout;
  } gradients[] = {{problem.grad_input, in.input, wide, Layout::kChannelsLast},
                   {problem.grad_offset, in.offset, in.offset_dtype, layout},
                   {problem.grad_mask, in.mask, in.mask_dtype, layout}};
  for (const auto& [gradient, input, dtype, order] : gradients) {
    if (input.data == nullptr || trial.one_in(5)) continue;
    gradient =
        trial.output_4d(dtype, {input.count, input.channels, input.height, input.width}, order);
  }
  const bool hostile = trial.one_in(4);
  for_each_chunk(trial, in, [&](int64_t size) {
    problem.grad_columns = trial.input(in.dtype, draw_values(trial, size, hostile));
    cpu::solve(problem);
  });
  for (const auto& result : gradients) trial.record(result.dtype, result.gradient);
}

}  // namespace

}  // namespace detection_ops::native
