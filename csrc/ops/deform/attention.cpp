// Multi-scale deformable attention: schemas, checks and allocation.
#include <string>
#include <tuple>
#include <vector>

#include "cpu/deform/solve.h"
#include "cuda/deform/solve.h"
#include "ops/checks.h"
#include "ops/deform/aten.h"
#include "ops/twins.h"

namespace detection_ops {
namespace {

constexpr int64_t kAny = Checks::kAny;

// The arguments that both passes take.
struct Attention {
  const Tensor& value;
  const std::optional<Tensor>& spatial_shapes;
  const std::vector<int64_t>& level_sizes;
  const Tensor& locations;
  const Tensor& weights;
  const std::optional<std::vector<int64_t>>& points_per_level;
};

// `sizes` has each level's height and then its width.
void read_sizes(const Checks& check, const std::vector<int64_t>& sizes, int64_t length,
                AttentionLevels& levels) {
  bool in_range = true;
  int64_t area = 0;  // stops growing once it is too large
  for (size_t level = 0; in_range && 2 * level < sizes.size(); ++level) {
    const int64_t height = sizes[2 * level];
    const int64_t width = sizes[2 * level + 1];
    in_range = min(height, width) >= 0 && max(height, width) <= kMaxExtent;
    if (in_range) area = min(area + height * width, kMaxExtent + 1);
    levels.heights[level] = static_cast<int>(height);
    levels.widths[level] = static_cast<int>(width);
  }
  if (in_range && area == length) return;
  std::string got;
  for (size_t at = 0; at < sizes.size(); at += 2) {
    got += (at == 0 ? "" : ", ") + describe(Sizes(&sizes[at], 2));
  }
  const std::string expected =
      "heights and widths whose areas add up to the length of value, " + std::to_string(length);
  check.that(false, "spatial_shapes", expected.c_str(), "[" + got + "]");
}

AttentionLevels read_levels(const Checks& check, const Attention& given) {
  const auto count_levels = [&](int64_t count) {
    check.that(count >= 1 && count <= kMaxAttentionLevels, "spatial_shapes", "1 to 16 levels",
               count);
    return AttentionLevels{static_cast<int>(count), {}, {}, {}, {}};
  };
  const int64_t length = given.value.size(1);
  const auto numbers = static_cast<int64_t>(given.level_sizes.size());
  if (!given.spatial_shapes) {
    check.that(numbers % 2 == 0, "level_sizes", "of even length", numbers);
    AttentionLevels levels = count_levels(numbers / 2);
    read_sizes(check, given.level_sizes, length, levels);
    return levels;
  }

  check.that(numbers == 0, "level_sizes", "of length 0 beside spatial_shapes", numbers);
  const Tensor& shapes = *given.spatial_shapes;
  const bool on_host = shapes.defined() && shapes.is_cpu();
  (on_host ? Checks(check.op(), shapes) : check)
      .tensor(shapes, "spatial_shapes", "[L, 2]", {kAny, 2});
  check.integer(shapes, "spatial_shapes");
  AttentionLevels levels = count_levels(shapes.size(0));
  const View2d table = view_2d(shapes);
  if (on_host) {
    std::vector<int64_t> sizes(size_t{2} * levels.count);
    for (int at = 0; at < 2 * levels.count; ++at) sizes[at] = table.at<int64_t>(at / 2, at % 2);
    read_sizes(check, sizes, length, levels);
  } else {
    levels.shapes_on_device = table;
  }
  return levels;
}

// Checks the locations and weights, and shares their points among the levels.
void read_points(const Checks& check, const Attention& given, AttentionLevels& levels) {
  const Tensor& locations = given.locations;
  const int64_t batch = given.value.size(0);
  const int64_t heads = given.value.size(2);
  const auto add_level = [&](int level, int64_t points, const char* name) {
    check.that(points >= 0 && points <= kMaxExtent - levels.first_point[level], name,
               "from 0 to 2^31 - 2^16 points in all", points);
    levels.first_point[level + 1] = levels.first_point[level] + static_cast<int>(points);
  };
  if (!given.points_per_level) {
    check.tensor(locations, "sampling_locations", "[B, Q, M, L, P, 2]",
                 {batch, kAny, heads, levels.count, kAny, 2});
    check.tensor(given.weights, "attention_weights", "[B, Q, M, L, P]",
                 {batch, locations.size(1), heads, levels.count, locations.size(4)});
    for (int level = 0; level < levels.count; ++level) {
      add_level(level, locations.size(4), "sampling_locations");
    }
    return;
  }

  const std::vector<int64_t>& counts = *given.points_per_level;
  if (counts.size() != static_cast<size_t>(levels.count)) {
    const std::string expected = "as long as spatial_shapes, " + std::to_string(levels.count);
    check.that(false, "points_per_level", expected.c_str(), describe(counts));
  }
  for (int level = 0; level < levels.count; ++level) {
    add_level(level, counts[level], "points_per_level");
  }
  const int64_t points = levels.first_point[levels.count];
  check.tensor(locations, "sampling_locations", "[B, Q, M, sum(points_per_level), 2]",
               {batch, kAny, heads, points, 2});
  check.tensor(given.weights, "attention_weights", "[B, Q, M, sum(points_per_level)]",
               {batch, locations.size(1), heads, points});
}

// All but the tensors' memory.
AttentionInputs read_inputs(const Checks& check, const Attention& given) {
  const Tensor& value = given.value;
  check.tensor(value, "value", "[B, S, M, D]", {kAny, kAny, kAny, kAny});
  check.floating(value, "value");
  const int64_t depth = value.size(2) * value.size(3);
  check.that(depth <= kMaxExtent, "value", "at most 2^31 - 2^16 channels in all", depth);

  AttentionInputs inputs{};
  inputs.levels = read_levels(check, given);
  read_points(check, given, inputs.levels);
  inputs.location_dtype = check.floating(given.locations, "sampling_locations");
  inputs.weight_dtype = check.floating(given.weights, "attention_weights");
  inputs.batch = static_cast<int>(value.size(0));
  inputs.length = static_cast<int>(value.size(1));
  inputs.heads = static_cast<int>(value.size(2));
  inputs.channels = static_cast<int>(value.size(3));
  inputs.queries = static_cast<int>(given.locations.size(1));
  inputs.points = inputs.levels.first_point[inputs.levels.count];
  return inputs;
}

Tensor dense(const Tensor& tensor) {
  if (tensor.is_contiguous() && aten::is_aligned(tensor)) return tensor;
  Tensor copy = allocate_dense(tensor, tensor.scalar_type(), tensor.sizes());
  aten::copy(tensor, copy);
  return copy;
}

// Whether each head's channels are adjacent and aligned, as in a slice of a wider projection.
bool has_aligned_heads(const Tensor& value) {
  const Sizes strides = value.strides();
  const auto bytes = static_cast<int64_t>(value.element_size());
  return strides[3] == 1 && aten::is_aligned(value) &&
         (strides[0] | strides[1] | strides[2]) * bytes % aten::kAlignment == 0;
}

// The inputs as the twins take them: copies, where their strides do not suit.
class Readable {
 public:
  explicit Readable(const Attention& given)
      : value_(has_aligned_heads(given.value) ? given.value : dense(given.value)),
        locations_(dense(given.locations)),
        weights_(dense(given.weights)) {}

  AttentionInputs fill_in(AttentionInputs inputs) const {
    inputs.value = strided_view(value_);
    inputs.value.strides[3] = 1;  // a dense tensor of one channel may have any
    inputs.locations = locations_.const_data_ptr();
    inputs.weights = weights_.const_data_ptr();
    return inputs;
  }

 private:
  Tensor value_;
  Tensor locations_;
  Tensor weights_;
};

bool has_samples(const Attention& given) {
  return given.value.numel() > 0 && given.weights.numel() > 0;
}

template <typename Twin>
Tensor ms_deform_attn(const Tensor& value, const std::optional<Tensor>& spatial_shapes,
                      const std::vector<int64_t>& level_sizes, const Tensor& locations,
                      const Tensor& weights,
                      const std::optional<std::vector<int64_t>>& points_per_level) {
  const Attention given{value, spatial_shapes, level_sizes, locations, weights, points_per_level};
  const AttentionInputs inputs = read_inputs(Checks("ms_deform_attn", value), given);
  Tensor output = allocate_dense(value, value.scalar_type(),
                                 {inputs.batch, inputs.queries, value.size(2) * value.size(3)});
  if (has_samples(given)) {
    const Readable readable(given);
    Twin::solve(AttentionForward{readable.fill_in(inputs), output.mutable_data_ptr()}, value);
  } else {
    aten::fill_with_zeros(output);
  }
  return output;
}

template <typename Twin>
std::tuple<Tensor, Tensor, Tensor> ms_deform_attn_backward(
    const Tensor& grad, const Tensor& value, const std::optional<Tensor>& spatial_shapes,
    const std::vector<int64_t>& level_sizes, const Tensor& locations, const Tensor& weights,
    const std::optional<std::vector<int64_t>>& points_per_level, bool by_value, bool by_locations,
    bool by_weights) {
  const Checks check("ms_deform_attn_backward", value);
  const Attention given{value, spatial_shapes, level_sizes, locations, weights, points_per_level};
  const AttentionInputs inputs = read_inputs(check, given);
  check.tensor(grad, "grad", "[B, Q, M * D]",
               {inputs.batch, inputs.queries, value.size(2) * value.size(3)});
  check.has_type(grad, "grad", value.scalar_type());

  const auto allocate = [&](bool wanted, const Tensor& input) {
    return wanted ? allocate_dense(input, input.scalar_type(), input.sizes())
                  : allocate_dense(input, input.scalar_type(), {inputs.batch, 0});
  };
  const std::array gradients = {allocate(by_value, value), allocate(by_locations, locations),
                                allocate(by_weights, weights)};
  if (has_samples(given) && (by_value || by_locations || by_weights)) {
    const Readable readable(given);
    const Tensor grad_output = dense(grad);
    Twin::solve(AttentionBackward{readable.fill_in(inputs), grad_output.const_data_ptr(),
                                  by_value ? gradients[0].mutable_data_ptr() : nullptr,
                                  by_locations ? gradients[1].mutable_data_ptr() : nullptr,
                                  by_weights ? gradients[2].mutable_data_ptr() : nullptr},
                value);
  } else {
    for (const Tensor& gradient : gradients) aten::fill_with_zeros(gradient);
  }
  return {gradients[0], gradients[1], gradients[2]};
}

template <typename Twin>
void implement(Library& library) {
  library.impl("ms_deform_attn", TORCH_BOX(&ms_deform_attn<Twin>));
  library.impl("ms_deform_attn_backward", TORCH_BOX(&ms_deform_attn_backward<Twin>));
}

}  // namespace

// Exported programs store these schemas. They may gain arguments with defaults, and nothing else.
//
// Without `spatial_shapes`, `level_sizes` has each level's height and then its width. The backward
// op returns a gradient for each flag, which is [B, 0] if not wanted. A list would not do, as
// `autograd.grad(is_grads_batched=True)` cannot batch one.
STABLE_TORCH_LIBRARY_FRAGMENT(detection_ops, library) {
  const std::string inputs =
      "Tensor value, Tensor? spatial_shapes, SymInt[] level_sizes, Tensor sampling_locations, "
      "Tensor attention_weights, int[]? points_per_level";
  library.def(("ms_deform_attn(" + inputs + ") -> Tensor").c_str());
  library.def(("ms_deform_attn_backward(Tensor grad, " + inputs +
               ", bool by_value, bool by_locations, bool by_weights) -> (Tensor, Tensor, Tensor)")
                  .c_str());
}

OPS_REGISTER_TWINS(implement)

}  // namespace detection_ops
