// Argument checks. Each failure (see errors.h) names the op and the argument, and says what
// was expected and what came.
#pragma once

#include <initializer_list>
#include <sstream>
#include <string>

#include "core/box_format.h"
#include "ops/tensors.h"

namespace detection_ops {

// Kernels count ROIs, boxes, images, channels, rows and columns in 32 bits, with room to round up.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 16);

// Such as "[2, 3]". `any` stands for Checks::kAny.
std::string describe(Sizes sizes, const char* any = "-1");

class Checks {
 public:
  // Stands for an axis of any size in `shape`.
  static constexpr int64_t kAny = -1;

  // Every tensor must be on the device of `first`.
  Checks(const char* op, const Tensor& first) : op_(op), first_(first) {}

  const char* op() const { return op_; }

  template <typename Got>
  void that(bool holds, const std::string& name, const char* expected, const Got& got) const {
    if (holds) return;
    std::ostringstream text;
    text << got;
    fail(name, expected, text.str());
  }

  // Checks device and shape. `layout` is the shape as the docs write it, such as "[K, 5]".
  void tensor(const Tensor& tensor, const std::string& name, const char* layout,
              std::initializer_list<int64_t> shape) const;

  // As `tensor`, for boxes. `axes`, such as "B, N", and `shape` leave out the last axis, which has
  // `leading_columns` and then the format's fields. Its error names the format.
  void boxes(const Tensor& tensor, const std::string& name, const char* axes,
             std::initializer_list<int64_t> shape, BoxFormat format, int leading_columns = 0) const;

  // The format that the argument `box_format` stands for.
  BoxFormat box_format(int64_t code) const;
  BoxFormat rotated_format(int64_t code) const;

  DType floating(const Tensor& tensor, const std::string& name) const;
  void integer(const Tensor& tensor, const std::string& name) const;
  void real(const Tensor& tensor, const std::string& name) const;
  void has_type(const Tensor& tensor, const std::string& name, ScalarType type) const;

 private:
  // Checks all else that `tensor` does.
  bool has_shape(const Tensor& tensor, const std::string& name, Sizes expected) const;

  [[noreturn]] void fail(const std::string& name, const std::string& expected,
                         const std::string& got) const;

  const char* op_;
  Tensor first_;
};

}  // namespace detection_ops
