// What the deformable ops ask of a twin. Both are weighted bilinear samples of channels-last maps.
// No extent is zero, and every result is uninitialised.
#pragma once

#include "core/views.h"

namespace detection_ops {

constexpr int kMaxAttentionLevels = 16;

struct AttentionLevels {
  int count;
  // A query's points lie level by level: level l has [first_point[l], first_point[l + 1]).
  int first_point[kMaxAttentionLevels + 1];
  // Checked: they are not negative, and their areas add up to the length of `value`.
  int heights[kMaxAttentionLevels];
  int widths[kMaxAttentionLevels];
  // On CUDA, [L, 2] integers on the device may stand in for those. They are unchecked: if they
  // fail that check, every result is NaN.
  View2d shapes_on_device;
};

// The inputs of multi-scale deformable attention. Tensors are dense unless they have strides.
struct AttentionInputs {
  int batch;     // B
  int length;    // S
  int heads;     // M
  int channels;  // D
  int queries;   // Q
  int points;    // T, over all levels
  AttentionLevels levels;
  StridedView value;      // [B, S, M, D], with adjacent channels
  const void* locations;  // [B, Q, M, T, 2], as (x, y)
  const void* weights;    // [B, Q, M, T]
  DType location_dtype;   // any floating type, like the next
  DType weight_dtype;
};

struct AttentionForward {
  AttentionInputs inputs;
  void* output;  // [B, Q, M, D], of value's type
};

// A gradient is dense, with its input's shape and type. It is null if it is not wanted.
struct AttentionBackward {
  AttentionInputs inputs;
  const void* grad_output;
  void* grad_value;
  void* grad_locations;
  void* grad_weights;
};

// One axis of a convolution.
struct ConvAxis {
  int kernel;
  int stride;
  int padding;
  int dilation;
};

// A chunk of a deformable convolution: a run of output pixels, in each image of `input`. Its
// columns are dense [groups, N, pixels, K, C / groups], of `dtype`, for K taps.
struct ConvInputs {
  View4d input;   // [N, C, H, W], with adjacent channels
  View4d offset;  // [N, offset_groups * K * 2, OH, OW], as (dy, dx)
  View4d mask;    // [N, offset_groups * K, OH, OW], or null
  DType dtype;
  DType offset_dtype;  // any floating type, like the next
  DType mask_dtype;
  ConvAxis y;
  ConvAxis x;
  int groups;
  int offset_groups;
  Span pixels;  // within [0, OH * OW)
};

struct DeformIm2Col {
  ConvInputs inputs;
  void* columns;
};

// A gradient has its input's shape, and null data if it is not wanted.
struct DeformCol2Im {
  ConvInputs inputs;
  const void* grad_columns;
  // Dense NHWC, of Wide<dtype>. It is written whole if `pixels` starts at 0, and else added to.
  View4d grad_input;
  // Of their inputs' types. Only `pixels` are written.
  View4d grad_offset;
  View4d grad_mask;
};

}  // namespace detection_ops
