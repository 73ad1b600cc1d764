// The columns of a deformable convolution, and their gradient.
#include "cuda/deform/backward.cuh"
#include "cuda/deform/forward.cuh"
#include "cuda/deform/solve.h"

namespace detection_ops::cuda {
namespace {

// See sampling.cuh.
struct ConvOp {
  static constexpr bool kSumsPoints = false;

  ConvInputs in;
  View4d grad_offset;
  View4d grad_mask;
  FastDivmod by_output_width;
  FastDivmod by_kernel_width;

  explicit ConvOp(const ConvInputs& inputs, const View4d& offset = {}, const View4d& mask = {})
      : in(inputs),
        grad_offset(offset),
        grad_mask(mask),
        by_output_width(inputs.offset.width),
        by_kernel_width(inputs.x.kernel) {}

  struct Query {
    int image;
    int first_tap;  // counted through all offset groups
    int y;
    int x;
  };

  __device__ __forceinline__ Query query(Place place) const {
    const auto [y, x] = by_output_width.divmod(in.pixels.begin + place.index);
    return {static_cast<int>(place.image), static_cast<int>(place.head) * in.y.kernel * in.x.kernel,
            y, x};
  }

  // In a tensor that has `planes` planes for each tap.
  static __device__ __forceinline__ int64_t index_in(const View4d& view, int planes, Query query,
                                                     int tap) {
    return view.offset(query.image, (query.first_tap + tap) * planes, query.y, query.x);
  }

  template <typename W>
  __device__ __forceinline__ RawSample<W> read(Query query, int tap) const {
    const int64_t index = index_in(in.offset, 2, query, tap);
    return {read_floating<W>(in.offset.data, in.offset_dtype, index),
            read_floating<W>(in.offset.data, in.offset_dtype, index + in.offset.stride_c),
            in.mask.data == nullptr
                ? 1
                : read_floating<W>(in.mask.data, in.mask_dtype, index_in(in.mask, 1, query, tap))};
  }

  template <typename W>
  __device__ __forceinline__ Sample<W> locate(const RawSample<W>& raw, Query query, int tap,
                                              const Level& level) const {
    const auto [tap_y, tap_x] = by_kernel_width.divmod(tap);
    return {locate_tap(in.y, query.y, tap_y, raw.y, level.height),
            locate_tap(in.x, query.x, tap_x, raw.x, level.width), raw.weight};
  }

  __device__ __forceinline__ bool wants_gradients() const {
    return grad_offset.data != nullptr || grad_mask.data != nullptr;
  }

  template <typename W>
  __device__ __forceinline__ void write(const SampleGradient<W>& gradient, Query query, int tap,
                                        const Level&) const {
    if (grad_mask.data != nullptr) {
      write_floating(grad_mask.data, in.mask_dtype, index_in(grad_mask, 1, query, tap),
                     gradient.weight);
    }
    if (grad_offset.data == nullptr) return;
    const int64_t index = index_in(grad_offset, 2, query, tap);
    write_floating(grad_offset.data, in.offset_dtype, index, gradient.y);
    write_floating(grad_offset.data, in.offset_dtype, index + grad_offset.stride_c, gradient.x);
  }
};

Sampling sampling_of(const ConvInputs& in) {
  const View4d& input = in.input;
  if (input.area() > kMaxCount) {
    throw std::length_error("detection_ops: on CUDA, an image must have under 2^31 pixels");
  }
  const int64_t pixel_stride = input.width > 1 ? input.stride_x : input.stride_y;
  if (input.height > 1 && input.stride_y != input.width * pixel_stride) {
    throw std::logic_error("detection_ops: the input's pixels are not evenly spaced");
  }
  const auto pixels = static_cast<int>(input.area());
  const int taps = in.y.kernel * in.x.kernel;
  const int channels = input.channels / in.offset_groups;
  return {input.count,
          in.offset_groups,
          channels,
          pixels,
          in.pixels.size(),
          taps,
          Levels({1, {0, taps}, {input.height}, {input.width}, {}}, pixels),
          {input.data, {input.stride_n, pixel_stride, channels, 1}, in.dtype},
          RowLayout(input.count, in.pixels.size(), taps, input.channels / in.groups)};
}

}  // namespace

void solve(const DeformIm2Col& problem, Context& context) {
  sample_maps(sampling_of(problem.inputs), ConvOp(problem.inputs), problem.columns, context);
}

void solve(const DeformCol2Im& problem, Context& context) {
  const ConvInputs& in = problem.inputs;
  sample_maps_backward(sampling_of(in), ConvOp(in, problem.grad_offset, problem.grad_mask),
                       problem.grad_columns, {problem.grad_input.data, true, in.pixels.begin > 0},
                       context);
}

}  // namespace detection_ops::cuda
