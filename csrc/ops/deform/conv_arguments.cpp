#include "ops/deform/conv_arguments.h"

#include <string>

#include "ops/deform/aten.h"
#include "ops/deform/tuning.h"

namespace detection_ops {
namespace {

constexpr int64_t kAny = Checks::kAny;

ConvAxis read_axis(const Checks& check, const AxisArguments& given, int64_t size, int64_t kernel) {
  const auto in_range = [](int64_t value, int64_t least) {
    return value >= least && value <= kMaxExtent;
  };
  check.that(in_range(given.stride, 1), "stride", "from 1 to 2^31 - 2^16", given.stride);
  check.that(in_range(given.dilation, 1), "dilation", "from 1 to 2^31 - 2^16", given.dilation);
  check.that(in_range(given.padding, 0) && in_range(size + 2 * given.padding, 0), "padding",
             "zero or more, and keep a side within 2^31 - 2^16", given.padding);
  return {static_cast<int>(kernel), static_cast<int>(given.stride), static_cast<int>(given.padding),
          static_cast<int>(given.dilation)};
}

// Zero if the kernel does not fit.
int64_t output_size(const ConvAxis& axis, int64_t size) {
  const int64_t room =
      size + 2 * int64_t{axis.padding} - int64_t{axis.dilation} * (axis.kernel - 1) - 1;
  return room < 0 ? 0 : room / axis.stride + 1;
}

}  // namespace

Convolution::Convolution(const Checks& check, const ConvArguments& given)
    : input(given.input), offset(given.offset), mask(given.mask) {
  const Tensor& weight = given.weight;
  check.tensor(input, "input", "[N, C, H, W]", {kAny, kAny, kAny, kAny});
  check.floating(input, "input");
  check.tensor(weight, "weight", "[O, C / groups, kh, kw]", {kAny, kAny, kAny, kAny});
  check.floating(weight, "weight");
  check.tensor(offset, "offset", "[N, 2 * offset_groups * kh * kw, out_h, out_w]",
               {kAny, kAny, kAny, kAny});
  check.floating(offset, "offset");
  // For a fault in `name` that shows beside the input and the weight.
  const auto require = [&](bool holds, const char* name, const Tensor& got, const char* expected) {
    if (holds) return;
    const std::string text = expected + (" for input " + describe(input.sizes())) + " and weight " +
                             describe(weight.sizes());
    check.that(false, name, text.c_str(), describe(got.sizes()));
  };

  const int64_t channels = input.size(1);
  const int64_t group_channels = weight.size(1);
  const int64_t taps = weight.size(2) * weight.size(3);
  filters = weight.size(0);
  require(taps > 0 && taps <= kMaxExtent / max(channels, 1), "weight", weight,
          "a kernel with taps, and at most 2^31 - 2^16 taps times channels,");
  if (channels > 0 && group_channels > 0)
    groups = static_cast<int>(max(channels / group_channels, 1));
  require(group_channels * groups == channels && filters % groups == 0, "weight", weight,
          "of shape [O, C / groups, kh, kw], where groups divides C and O,");
  depth = group_channels * taps;

  y = read_axis(check, given.y, input.size(2), weight.size(2));
  x = read_axis(check, given.x, input.size(3), weight.size(3));
  const int64_t height = output_size(y, input.size(2));
  const int64_t width = output_size(x, input.size(3));
  require(height > 0 && width > 0, "input", input, "as large, once padded, as the dilated kernel");
  require(max(height * width, input.size(2) * input.size(3)) <= kMaxExtent, "input", input,
          "at most 2^31 - 2^16 pixels a map, like the output,");
  pixels = static_cast<int>(height * width);

  offset_groups = static_cast<int>(offset.size(1) / (2 * taps));
  require(offset_groups > 0 && offset.size(1) % (2 * taps) == 0 && channels % offset_groups == 0,
          "offset", offset, "2 * offset_groups * kh * kw channels, where offset_groups divides C,");
  check.tensor(offset, "offset", "[N, 2 * offset_groups * kh * kw, out_h, out_w]",
               {images(), offset.size(1), height, width});
  if (mask) {
    check.tensor(*mask, "mask", "[N, offset_groups * kh * kw, out_h, out_w]",
                 {images(), offset_groups * taps, height, width});
    check.floating(*mask, "mask");
  }
  if (given.bias) {
    check.tensor(*given.bias, "bias", "[O]", {filters});
    check.floating(*given.bias, "bias");
  }
}

ChunkSize Convolution::chunk_size(int64_t bytes, int64_t element_bytes) const {
  constexpr int kMultiple = tuning::kChunkPixelMultiple;
  const int64_t room = bytes / element_bytes;
  const int64_t samples = offset.size(1) / 2;
  const int64_t pixel = max(groups * depth, samples * tuning::kSampleBytes / element_bytes);
  const int64_t most_pixels = room / pixel;
  if (most_pixels < pixels) {
    // Equal runs, so that none is left too short to be efficient.
    const int64_t runs = ceil_div(int64_t{pixels}, max(most_pixels / kMultiple, 1) * kMultiple);
    const int64_t run = ceil_div(int64_t{pixels}, runs * kMultiple) * kMultiple;
    return {1, static_cast<int>(min(run, pixels))};
  }
  const int64_t map = input.size(1) * input.size(2) * input.size(3);
  const int64_t largest = max(max(pixel, filters) * pixels, map);
  return {static_cast<int>(clamp(room / largest, 1, images())), pixels};
}

ConvInputs Convolution::chunk(const Tensor& maps, Span span, Span run) const {
  const auto type_of = [](const Tensor& tensor) { return dtype_of(tensor).value_or(DType{}); };
  return {view_4d(maps),
          view_images(offset, span),
          mask ? view_images(*mask, span) : View4d{},
          type_of(maps),
          type_of(offset),
          type_of(mask.value_or(offset)),
          y,
          x,
          groups,
          offset_groups,
          run};
}

Tensor slice_images(const Tensor& maps, Span span) {
  const Sizes sizes = maps.sizes();
  return aten::view(maps, span.begin * maps.stride(0), {span.size(), sizes[1], sizes[2], sizes[3]},
                    maps.strides());
}

View4d view_images(const Tensor& maps, Span span) {
  View4d view = view_4d(maps);
  view.data = static_cast<char*>(view.data) +
              span.begin * view.stride_n * static_cast<int64_t>(maps.element_size());
  view.count = span.size();
  return view;
}

}  // namespace detection_ops
