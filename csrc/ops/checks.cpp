#include "ops/checks.h"

#include <algorithm>

#include "ops/errors.h"

namespace detection_ops {
namespace {

constexpr const char* kFormatNames[] = {"xyxy",  "xywh",     "cxcywh", "cxcywhr",
                                        "xywhr", "xyxyxyxy", "cxcywha"};

std::string device_of(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another kind of device";
}

std::string type_of(const Tensor& tensor) {
  // PyTorch's own codes are the enum's values. Unlike scalar_type(), this reads every one of them.
  int32_t code = 0;
  aoti_torch_get_dtype(tensor.get(), &code);
  return torch::headeronly::toString(static_cast<ScalarType>(code));
}

}  // namespace

std::string describe(Sizes sizes, const char* any) {
  std::string text;
  for (const int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (size == Checks::kAny ? any : std::to_string(size));
  }
  return "[" + text + "]";
}

bool Checks::has_shape(const Tensor& tensor, const std::string& name, Sizes expected) const {
  if (!tensor.defined()) fail(name, "a tensor", "None");
  if (tensor.is_cuda() != first_.is_cuda() || tensor.is_cpu() != first_.is_cpu() ||
      tensor.get_device_index() != first_.get_device_index()) {
    fail(name, "on the same device as the first argument, " + device_of(first_), device_of(tensor));
  }
  const Sizes sizes = tensor.sizes();
  bool matches = sizes.size() == expected.size();
  for (size_t axis = 0; matches && axis < sizes.size(); ++axis) {
    matches = expected[axis] == kAny || expected[axis] == sizes[axis];
    if (sizes[axis] > kMaxExtent) {
      fail(name, "at most " + std::to_string(kMaxExtent) + " long on each axis", describe(sizes));
    }
  }
  return matches;
}

void Checks::tensor(const Tensor& tensor, const std::string& name, const char* layout,
                    std::initializer_list<int64_t> shape) const {
  if (has_shape(tensor, name, shape)) return;
  fail(name, std::string("of shape ") + layout + " = " + describe(shape, "*"),
       describe(tensor.sizes()));
}

void Checks::boxes(const Tensor& tensor, const std::string& name, const char* axes,
                   std::initializer_list<int64_t> shape, BoxFormat format,
                   int leading_columns) const {
  const int columns = leading_columns + field_count(format);
  std::array<int64_t, 4> whole = {};
  std::copy(shape.begin(), shape.end(), whole.begin());
  whole.at(shape.size()) = columns;
  const Sizes expected(whole.data(), shape.size() + 1);
  if (has_shape(tensor, name, expected)) return;
  fail(name,
       std::string("of shape [") + axes + ", " + std::to_string(columns) +
           "] = " + describe(expected, "*") + " in the format '" +
           kFormatNames[static_cast<int>(format)] + "'",
       describe(tensor.sizes()));
}

BoxFormat Checks::box_format(int64_t code) const {
  that(code >= 0 && code <= static_cast<int>(BoxFormat::kCxcywha), "box_format",
       "from 0 (xyxy) to 6 (cxcywha)", code);
  return static_cast<BoxFormat>(code);
}

BoxFormat Checks::rotated_format(int64_t code) const {
  that(is_rotated(box_format(code)), "box_format", "from 3 (cxcywhr) to 6 (cxcywha)", code);
  return static_cast<BoxFormat>(code);
}

DType Checks::floating(const Tensor& tensor, const std::string& name) const {
  const auto dtype = dtype_of(tensor);
  if (dtype && is_floating(*dtype)) return *dtype;
  fail(name, "of dtype float16, bfloat16, float32 or float64", type_of(tensor));
}

void Checks::integer(const Tensor& tensor, const std::string& name) const {
  const auto dtype = dtype_of(tensor);
  if (!dtype || is_floating(*dtype)) fail(name, "of an integer dtype", type_of(tensor));
}

void Checks::real(const Tensor& tensor, const std::string& name) const {
  if (!dtype_of(tensor)) fail(name, "of a floating-point or integer dtype", type_of(tensor));
}

void Checks::has_type(const Tensor& tensor, const std::string& name, ScalarType type) const {
  if (dtype_of(tensor) && tensor.scalar_type() == type) return;
  fail(name, std::string("of dtype ") + torch::headeronly::toString(type), type_of(tensor));
}

void Checks::fail(const std::string& name, const std::string& expected,
                  const std::string& got) const {
  throw_invalid_argument(op_ + (": " + name) + " must be " + expected + ", got " + got);
}

}  // namespace detection_ops
