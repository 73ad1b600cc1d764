// The deformable convolution's im2col and col2im. A slice is one offset group of one image, and its
// rows of samples are the chunk's output pixels.
#include "core/deform/sampler.h"
#include "cpu/common/zero_fill.h"
#include "cpu/deform/backward.h"
#include "cpu/deform/forward.h"
#include "cpu/deform/solve.h"

namespace detection_ops::cpu {
namespace {

int tap_count(const ConvInputs& in) {
  return in.y.kernel * in.x.kernel;
}

Slices all_slices(const ConvInputs& in) {
  return {0, int64_t{in.input.count} * in.offset_groups};
}

int slice_depth(const ConvInputs& in) {
  return in.input.channels / in.offset_groups;
}

int first_channel(const ConvInputs& in, int64_t slice) {
  return static_cast<int>(slice % in.offset_groups) * slice_depth(in);
}

// Calls `visit(y, x, first row of the tile, rows)` for the tile's pixels in each row of the output.
template <typename Visit>
void for_each_line(const ConvInputs& in, const SampleTile& tile, const Visit& visit) {
  const int width = in.offset.width;
  for (int row = 0; row < tile.rows.size();) {
    const int pixel = in.pixels.begin + tile.rows.begin + row;
    const int rows = min(tile.rows.size() - row, width - pixel % width);
    visit(pixel / width, pixel % width, row, rows);
    row += rows;
  }
}

// Calls `copy(part of the planes, its place among the tile's values, rows, columns)`. `planes` has
// `depth` channels for each tap.
template <typename Copy>
void for_each_part(const ConvInputs& in, const View4d& planes, DType dtype, const SampleTile& tile,
                   int depth, const Copy& copy) {
  const auto group = static_cast<int>(tile.slice % in.offset_groups);
  const int channel = (group * tap_count(in) + tile.points.begin) * depth;
  const int columns = tile.points.size() * depth;
  for_each_line(in, tile, [&](int y, int x, int row, int rows) {
    const int64_t offset = planes.offset(tile.slice / in.offset_groups, channel, y, x);
    copy(Strided<void>{planes.data, dtype, offset, planes.stride_x, planes.stride_c}, row * columns,
         rows, columns);
  });
}

// The `Op` of pass.h.
template <typename Real>
struct ConvSamples {
  using W = Real;

  const ConvInputs& in;

  Tiling tiling() const {
    return {in.pixels.size(), tap_count(in), slice_depth(in), /*sums_points=*/false};
  }

  void lay_out(Span /*taps*/, Samples<W>& samples) const {
    samples.normalized = false;
    std::fill_n(samples.first_pixel, Samples<W>::kMax, 0);
    std::fill_n(samples.height, Samples<W>::kMax, in.input.height);
    std::fill_n(samples.width, Samples<W>::kMax, in.input.width);
    std::fill_n(samples.weight, Samples<W>::kMax, W{1});
  }

  void read(const SampleTile& tile, Samples<W>& samples) const {
    const auto read_into = [](W* to) {
      return [to](const auto& part, int first, int rows, int columns) {
        part.read(rows, columns, to + first);
      };
    };
    for_each_part(in, in.offset, in.offset_dtype, tile, 2, read_into(samples.coordinates));
    if (in.mask.data) for_each_part(in, in.mask, in.mask_dtype, tile, 1, read_into(samples.weight));
    const int taps = tile.points.size();
    const ConvAxis along_y = in.y, along_x = in.x;
    for_each_line(in, tile, [&](int y, int x, int row, int rows) {
      for (int k = 0; k < taps; ++k) {
        const int tap = tile.points.begin + k;
        const int origin_y = tap_origin(along_y, y, tap / along_x.kernel),
                  tap_x = tap % along_x.kernel;
        for (int r = 0, i = row * taps + k; r < rows; ++r, i += taps) {
          samples.origin_y[i] = origin_y;
          samples.origin_x[i] = tap_origin(along_x, x + r, tap_x);
        }
      }
    });
  }

  SampledMap map(int64_t slice) const {
    const View4d& input = in.input;
    const int64_t offset = input.offset(slice / in.offset_groups, first_channel(in, slice), 0, 0);
    const Strided<const void> pixels{input.data, in.dtype, offset, input.stride_x, 1};
    return {pixels.address(), in.dtype, input.stride_x,
            input.stride_y - input.width * input.stride_x};
  }

  TileOutputs outputs(const SampleTile& tile) const {
    const int run = in.input.channels / in.groups, channel = first_channel(in, tile.slice);
    const int64_t taps = tap_count(in), per_image = in.pixels.size() * taps;
    const int64_t group_stride = in.input.count * per_image * run;
    const int64_t row =
        tile.slice / in.offset_groups * per_image + tile.rows.begin * taps + tile.points.begin;
    return {in.dtype, tile.size(), slice_depth(in), channel / run * group_stride + row * run,
            run,      run,         channel % run,   group_stride};
  }
};

// The `Gradients` of backward.h.
template <typename W>
struct ConvGradients {
  const DeformCol2Im& problem;

  bool of_samples() const { return problem.grad_offset.data || problem.grad_mask.data; }
  bool of_map() const { return problem.grad_input.data != nullptr; }

  void write(const SampleTile& tile, const Samples<W>& samples) const {
    const ConvInputs& in = problem.inputs;
    const auto write_from = [](const W* from) {
      return [from](const auto& part, int first, int rows, int columns) {
        part.write(from + first, rows, columns);
      };
    };
    if (problem.grad_offset.data) {
      for_each_part(in, problem.grad_offset, in.offset_dtype, tile, 2,
                    write_from(samples.grad_coordinates));
    }
    if (problem.grad_mask.data) {
      for_each_part(in, problem.grad_mask, in.mask_dtype, tile, 1, write_from(samples.grad_weight));
    }
  }

  Rows<W> map(int64_t slice) const {
    const ConvInputs& in = problem.inputs;
    const int64_t image = slice / in.offset_groups * in.input.area() * in.input.channels;
    return {static_cast<W*>(problem.grad_input.data) + image + first_channel(in, slice),
            in.input.channels};
  }
};

template <typename W>
void run(const DeformIm2Col& problem) {
  const ConvInputs& in = problem.inputs;
  sample_forward(ConvSamples<W>{in}, all_slices(in), problem.columns);
}

template <typename W>
void run(const DeformCol2Im& problem) {
  const ConvInputs& in = problem.inputs;
  const ConvSamples<W> op{in};
  const ConvGradients<W> gradients{problem};
  if (gradients.of_map() && in.pixels.begin == 0) {
    zero_fill(problem.grad_input.data, in.input.elements() * int64_t{sizeof(W)});
  }
  SamplingBackward(op, problem.grad_columns, gradients).run(all_slices(in));
}

}  // namespace

void solve(const DeformIm2Col& problem) {
  problem.inputs.dtype == DType::kFloat64 ? run<double>(problem) : run<float>(problem);
}

void solve(const DeformCol2Im& problem) {
  problem.inputs.dtype == DType::kFloat64 ? run<double>(problem) : run<float>(problem);
}

}  // namespace detection_ops::cpu
