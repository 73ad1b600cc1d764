// Deformable convolution: schemas, allocation, and the loop over chunks. For each group of
// channels,
//
//   forward    columns = im2col(input, offset, mask)     output = columns @ weight^T + bias
//   backward   col2im(grad @ weight)                     grad_weight += grad^T @ columns
//
// where a row of the columns is one output pixel's samples, and a row of the weight is one filter.
#include <string>
#include <tuple>
#include <vector>

#include "core/deform/runs.h"
#include "cpu/common/layout.h"
#include "cpu/deform/solve.h"
#include "cuda/common/layout.h"
#include "cuda/deform/solve.h"
#include "ops/deform/conv_arguments.h"
#include "ops/deform/staging.h"
#include "ops/deform/tuning.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

ChunkSize chunk_size(const Convolution& conv) {
  const auto bytes = static_cast<int64_t>(conv.input.element_size());
  return conv.input.is_cuda() ? conv.chunk_size(tuning::kCudaChunkBytes, bytes)
                              : conv.chunk_size(tuning::kCpuChunkBytes, max(bytes, 4));
}

Tensor allocate_columns(const Convolution& conv, ChunkSize size) {
  const int64_t rows = int64_t{size.images} * size.pixels;
  return on_huge_pages(
      allocate_dense(conv.input, working_type(conv.input), {conv.groups, rows, conv.depth}));
}

// [groups, rows, depth], of dense memory: the columns, or the packed weight or its gradient.
Tensor by_group(const Convolution& conv, const Tensor& memory, int64_t rows) {
  return aten::view(memory, 0, {conv.groups, rows, conv.depth}, {rows * conv.depth, conv.depth, 1});
}

// Multiplies a chunk's columns by the packed weight, straight into dense maps of either layout.
class Projection {
 public:
  Projection(const Convolution& conv, Tensor weight, const std::optional<Tensor>& bias)
      : conv_(conv), weight_(std::move(weight)), bias_(bias) {
    if (bias && (bias->scalar_type() != weight_.scalar_type() || !bias->is_contiguous() ||
                 !aten::is_aligned(*bias))) {
      bias_ = allocate_dense(weight_, weight_.scalar_type(), {conv.filters});
      aten::copy(*bias, *bias_);
    }
  }

  void write(const Tensor& columns, Span pixels, const Tensor& output, bool channels_last) const {
    const int64_t filters = conv_.group_filters();
    const int64_t depth = conv_.depth;
    const int64_t pixel_stride = channels_last ? conv_.filters : 1;
    const int64_t filter_stride = channels_last ? 1 : conv_.pixels;
    // In NHWC, the images' rows form one matrix.
    const int64_t images = channels_last ? 1 : output.size(0);
    const int64_t rows = output.size(0) * pixels.size() / images;
    // A call multiplies a batch along one of these axes, so the loop takes the shorter.
    Axis batch = {conv_.groups, images * rows * depth, filters, filters * filter_stride};
    Axis loop = {images, rows * depth, 0, conv_.filters * conv_.pixels};
    if (batch.size < loop.size) std::swap(batch, loop);

    for (int64_t i = 0; i < loop.size; ++i) {
      const Tensor a = aten::view(columns, i * loop.columns, {batch.size, rows, depth},
                                  {batch.columns, depth, 1});
      const Tensor b = aten::view(weight_, i * loop.filters * depth, {batch.size, depth, filters},
                                  {batch.filters * depth, 1, depth});
      const Tensor product =
          aten::view(output, i * loop.output + pixels.begin * pixel_stride,
                     {batch.size, rows, filters}, {batch.output, pixel_stride, filter_stride});
      if (bias_) {
        const Tensor bias = aten::view(*bias_, i * loop.filters, {batch.size, 1, filters},
                                       {batch.filters, filters, 1});
        aten::multiply_add(a, b, bias, product);
      } else {
        aten::multiply(a, b, product);
      }
    }
  }

 private:
  // Groups or images, and how far one step along them goes.
  struct Axis {
    int64_t size;
    int64_t columns;
    int64_t filters;
    int64_t output;
  };

  const Convolution& conv_;
  Tensor weight_;
  std::optional<Tensor> bias_;
};

template <typename Twin>
void convolve(const Convolution& conv, const Tensor& weight, const std::optional<Tensor>& bias,
              const Tensor& output, bool channels_last) {
  const ScalarType type = working_type(conv.input);
  const ChunkSize size = chunk_size(conv);
  const Tensor columns = allocate_columns(conv, size);
  const bool joins_images = output.is_cpu() && !channels_last && size.images > 1 &&
                            conv.pixels < tuning::kCpuMinProductPixels;
  const bool is_direct = type == output.scalar_type() && !joins_images;
  std::optional<Projection> projection;
  for_each_run(conv.images(), size.images, [&](Span images) {
    const Tensor maps = packed<Twin>(slice_images(conv.input, images), type);
    const Tensor result = slice_images(output, images);
    const Tensor sums = is_direct ? result : allocate_maps(result, type, shape_of(result), true);
    for_each_run(conv.pixels, size.pixels, [&](Span pixels) {
      Twin::solve(DeformIm2Col{conv.chunk(maps, images, pixels), columns.mutable_data_ptr()}, maps);
      // Only now, so that a GPU has work while the host prepares it.
      if (!projection) projection.emplace(conv, packed<Twin>(weight, type), bias);
      projection->write(columns, pixels, sums, channels_last || !is_direct);
    });
    if (!is_direct) unpack<Twin>(sums, result);
  });
}

// Those that are wanted.
struct Gradients {
  std::optional<Tensor> input;
  std::optional<Tensor> offset;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  std::optional<Tensor> mask;
};

template <typename Twin>
class BackwardPass {
 public:
  BackwardPass(const Convolution& conv, const Tensor& weight, const Gradients& gradients,
               bool channels_last)
      : conv_(conv),
        gradients_(gradients),
        type_(working_type(conv.input)),
        size_(chunk_size(conv)),
        writes_input_directly_(channels_last && conv.input.scalar_type() == wide_type(type_)) {
    const bool one_run = size_.images == conv.images();
    if (gradients.input || gradients.offset || gradients.mask) {
      weight_ = by_group(conv, packed<Twin>(weight, type_), conv.group_filters());
    }
    if (weight_ || gradients.weight) columns_ = allocate_columns(conv, size_);
    if (gradients.weight) {
      weight_sum_.emplace(weight, wide_type(type_), weight.numel(),
                          one_run && size_.pixels == conv.pixels);
    }
    if (gradients.bias) bias_sum_.emplace(weight, wide_type(type_), conv.filters, one_run);
  }

  void run(const Tensor& grad) {
    for_each_run(conv_.images(), size_.images, [&](Span images) {
      // In NHWC, the images' rows form one matrix.
      const Tensor rows = packed<Twin>(slice_images(grad, images), type_);
      if (columns_) add_images(rows, images, *columns_);
      if (bias_sum_) {
        const Tensor matrix = aten::view(
            rows, 0, {int64_t{images.size()} * conv_.pixels, conv_.filters}, {conv_.filters, 1});
        bias_sum_->add([&](const Tensor& term) { aten::sum_rows(matrix, term); });
      }
    });
    if (bias_sum_ && gradients_.bias) aten::copy(bias_sum_->total(), *gradients_.bias);
    if (weight_sum_ && gradients_.weight) {
      const auto [o, c, h, w] = shape_of(*gradients_.weight);
      unpack<Twin>(aten::view(weight_sum_->total(), 0, {o, c, h, w}, {h * w * c, 1, w * c, c}),
                   *gradients_.weight);
    }
  }

 private:
  void add_images(const Tensor& grad, Span images, const Tensor& columns) {
    const auto view = [&](const std::optional<Tensor>& gradient) {
      return gradient ? view_images(*gradient, images) : View4d{};
    };
    const Tensor input = slice_images(conv_.input, images);
    std::optional<Tensor> maps;
    std::optional<Tensor> sums;
    for_each_run(conv_.pixels, size_.pixels, [&](Span pixels) {
      const int64_t rows = int64_t{images.size()} * pixels.size();
      const int64_t filters = conv_.group_filters();
      const int64_t first = pixels.begin * conv_.filters;
      const Tensor matrices = by_group(conv_, columns, rows);
      // A product comes first, so that a GPU has work while the host queues the many small kernels.
      if (weight_) {
        aten::multiply(
            aten::view(grad, first, {conv_.groups, rows, filters}, {filters, conv_.filters, 1}),
            *weight_, matrices);
      }
      if (!maps) maps = packed<Twin>(input, type_);
      if (!sums && gradients_.input && !writes_input_directly_) {
        sums = allocate_maps(input, wide_type(type_), shape_of(input), true);
      }
      const ConvInputs chunk = conv_.chunk(*maps, images, pixels);
      if (weight_) {
        Twin::solve(DeformCol2Im{chunk, columns.const_data_ptr(),
                                 sums ? view_4d(*sums) : view(gradients_.input),
                                 view(gradients_.offset), view(gradients_.mask)},
                    input);
      }
      if (weight_sum_) {
        Twin::solve(DeformIm2Col{chunk, columns.mutable_data_ptr()}, input);
        weight_sum_->add([&](const Tensor& term) {
          aten::multiply(
              aten::view(grad, first, {conv_.groups, filters, rows}, {filters, 1, conv_.filters}),
              matrices, by_group(conv_, term, filters));
        });
      }
    });
    if (sums && gradients_.input) unpack<Twin>(*sums, slice_images(*gradients_.input, images));
  }

  const Convolution& conv_;
  const Gradients& gradients_;
  ScalarType type_;
  ChunkSize size_;
  bool writes_input_directly_;
  // Each is there only if a gradient needs it.
  std::optional<Tensor> weight_;
  std::optional<Tensor> columns_;
  std::optional<RunningSum> weight_sum_;
  std::optional<RunningSum> bias_sum_;
};

template <typename Twin>
Tensor deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
                     const std::optional<Tensor>& bias, const std::optional<Tensor>& mask,
                     int64_t stride_h, int64_t stride_w, int64_t padding_h, int64_t padding_w,
                     int64_t dilation_h, int64_t dilation_w, bool channels_last) {
  const AxisArguments y = {stride_h, padding_h, dilation_h};
  const AxisArguments x = {stride_w, padding_w, dilation_w};
  const Convolution conv(Checks("deform_conv2d", input), {input, offset, weight, bias, mask, y, x});
  Tensor output = allocate_maps(input, input.scalar_type(), conv.output_shape(), channels_last);
  if (output.numel() == 0) return output;
  if (input.numel() > 0) {
    convolve<Twin>(conv, weight, bias, output, channels_last);
  } else if (bias) {
    aten::copy(aten::view(*bias, 0, {conv.filters, 1, 1}, {bias->stride(0), 1, 1}), output);
  } else {
    aten::fill_with_zeros(output);
  }
  return output;
}

template <typename Twin>
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> deform_conv2d_backward(
    const Tensor& grad, const Tensor& input, const Tensor& offset, const Tensor& weight,
    const std::optional<Tensor>& bias, const std::optional<Tensor>& mask, int64_t stride_h,
    int64_t stride_w, int64_t padding_h, int64_t padding_w, int64_t dilation_h, int64_t dilation_w,
    bool channels_last, bool by_input, bool by_offset, bool by_weight, bool by_bias, bool by_mask) {
  const Checks check("deform_conv2d_backward", input);
  const AxisArguments y = {stride_h, padding_h, dilation_h};
  const AxisArguments x = {stride_w, padding_w, dilation_w};
  const Convolution conv(check, {input, offset, weight, bias, mask, y, x});
  const auto [images, filters, height, width] = conv.output_shape();
  check.tensor(grad, "grad", "[N, O, out_h, out_w]", {images, filters, height, width});
  check.has_type(grad, "grad", input.scalar_type());
  check.that(bias || !by_bias, "by_bias", "False without a bias", "True");
  check.that(mask || !by_mask, "by_mask", "False without a mask", "True");

  // A gradient that nothing adds to is cleared here, and left out of the pass.
  std::vector<Tensor> results;
  Gradients gradients;
  const auto allocate = [&](bool wanted, const std::optional<Tensor>& like, bool has_terms) {
    if (!wanted || !like) {
      results.push_back(allocate_dense(input, input.scalar_type(), {0}));
      return std::optional<Tensor>();
    }
    const ScalarType type = like->scalar_type();
    const Tensor& result = results.emplace_back(
        like->dim() == 4 ? allocate_maps(input, type, shape_of(*like), channels_last)
                         : allocate_dense(input, type, like->sizes()));
    if (!has_terms) aten::fill_with_zeros(result);
    return has_terms ? std::optional(result) : std::nullopt;
  };
  const bool has_output = grad.numel() > 0;
  const bool has_samples = has_output && input.numel() > 0;
  gradients.input = allocate(by_input, input, has_samples);
  gradients.offset = allocate(by_offset, offset, has_samples);
  gradients.weight = allocate(by_weight, weight, has_samples);
  gradients.bias = allocate(by_bias, bias, has_output);
  gradients.mask = allocate(by_mask, mask, has_samples);
  if (has_output) BackwardPass<Twin>(conv, weight, gradients, channels_last).run(grad);
  return {results[0], results[1], results[2], results[3], results[4]};
}

template <typename Twin>
void implement(Library& library) {
  library.impl("deform_conv2d", TORCH_BOX(&deform_conv2d<Twin>));
  library.impl("deform_conv2d_backward", TORCH_BOX(&deform_conv2d_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
//
// The groups follow from the shapes. `channels_last` is the layout of every result with four axes.
// The backward op returns a gradient for each flag, which is empty if not wanted.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  const std::string inputs =
      "Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, int stride_h, "
      "int stride_w, int padding_h, int padding_w, int dilation_h, int dilation_w, "
      "bool channels_last";
  library.def(("deform_conv2d(" + inputs + ") -> Tensor").c_str());
  library.def(("deform_conv2d_backward(Tensor grad, " + inputs +
               ", bool by_input, bool by_offset, bool by_weight, bool by_bias, bool by_mask) "
               "-> (Tensor, Tensor, Tensor, Tensor, Tensor)")
                  .c_str());
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
