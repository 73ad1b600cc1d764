// A deformable convolution's checked arguments, and the chunks that it is computed in.
#pragma once

#include "core/deform/problems.h"
#include "ops/checks.h"

namespace detection_ops {

struct AxisArguments {
  int64_t stride;
  int64_t padding;
  int64_t dilation;
};

// Those that both passes take.
struct ConvArguments {
  const Tensor& input;
  const Tensor& offset;
  const Tensor& weight;
  const std::optional<Tensor>& bias;
  const std::optional<Tensor>& mask;
  AxisArguments y;
  AxisArguments x;
};

// Whole images, or a run of output pixels in one image.
struct ChunkSize {
  int images;
  int pixels;
};

struct Convolution {
  // Throws unless the arguments agree.
  Convolution(const Checks& check, const ConvArguments& given);

  Shape4d output_shape() const { return {images(), filters, offset.size(2), offset.size(3)}; }
  int images() const { return static_cast<int>(input.size(0)); }
  int64_t group_filters() const { return filters / groups; }

  // The largest whose scratch fits in `bytes`, at `element_bytes` a value, if any does.
  ChunkSize chunk_size(int64_t bytes, int64_t element_bytes) const;

  // For the images in `span`, of which `maps` is a dense NHWC copy.
  ConvInputs chunk(const Tensor& maps, Span span, Span run) const;

  const Tensor& input;
  const Tensor& offset;
  const std::optional<Tensor>& mask;
  ConvAxis y{};
  ConvAxis x{};
  int groups = 1;
  int offset_groups = 1;
  int pixels = 0;       // of one output map
  int64_t filters = 0;  // the output's channels
  int64_t depth = 0;    // the values in one filter
};

// The images in `span`. Autograd does not track the slice.
Tensor slice_images(const Tensor& maps, Span span);
View4d view_images(const Tensor& maps, Span span);

}  // namespace detection_ops
