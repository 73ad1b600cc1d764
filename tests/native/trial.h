// One seeded problem for the CPU kernels, and a digest of what they made of it.
//
// A case is a function that draws a problem from a Trial, solves it and records the results. It
// must draw the same problem everywhere, so it uses no other source of chance, and never draws
// twice among the arguments or operands of one expression, whose order is the compiler's choice.
// Braced lists are safe.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/views.h"

namespace detection_ops::native {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr DType kFloatingTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                    DType::kFloat64};

enum class Layout : uint8_t { kContiguous, kChannelsLast, kGapped, kExpanded };

struct Shape {
  int count, channels, height, width;
};

class Trial {
 public:
  // Results start out as `garbage`. It differs between runs, so an unwritten element shows.
  Trial(int number, int garbage) : number_(number), garbage_(garbage), random_(number) {}

  // A case's trials, numbered from 0 up to combinations(), take every combination of these.
  template <typename T, size_t kCount>
  T each(const T (&options)[kCount]) {
    const T option = options[number_ / combinations_ % kCount];
    combinations_ *= kCount;
    return option;
  }

  template <typename T, size_t kCount>
  T any(const T (&options)[kCount]) {
    return options[below(kCount)];
  }

  int below(int limit);
  bool one_in(int count) { return below(count) == 0; }
  double between(double low, double high);
  // A number that kernels get wrong: not finite, huge, tiny or a signed zero.
  double hostile();

  // These last as long as the trial. Each is an allocation of its exact size, for the sanitizers.
  void* input(DType dtype, const std::vector<double>& values);
  void* output(DType dtype, int64_t size);
  // `values` are in row-major order. The strides are left to chance.
  View2d input_2d(DType dtype, const std::vector<double>& values, int columns = 1);
  template <typename Draw>
  View4d input_4d(DType dtype, Shape shape, Layout layout, const Draw& draw) {
    View4d maps = lay_out(shape, layout);
    std::vector<double> values(extent_of(maps));
    for (double& value : values) value = draw();
    maps.data = input(dtype, values);
    return maps;
  }
  View4d output_4d(DType dtype, Shape shape, Layout layout);

  // Adds to the digest. All NaNs count as one, since processors differ in their sign and payload.
  void record(double value);
  void record(DType dtype, const void* data, int64_t size);
  void record(DType dtype, const View4d& maps) { record(dtype, maps.data, maps.elements()); }

  int combinations() const { return combinations_; }
  uint64_t digest() const { return digest_; }

 private:
  static View4d lay_out(Shape shape, Layout layout);
  static int64_t extent_of(const View4d& maps);

  int number_;
  int garbage_;
  int combinations_ = 1;
  uint64_t digest_ = 0;
  std::mt19937 random_;  // the standard fixes its output, but not that of the distributions
  std::vector<std::vector<std::byte>> memory_;
};

using Case = void (*)(Trial&);

const std::map<std::string, Case>& cases();
bool add_case(const char* name, Case run) noexcept;

// Defines a case, which needs no mention elsewhere: `OPS_CASE(nms, trial) { ... }`.
#define OPS_CASE(name, trial)                      \
  void name(Trial&);                               \
  const bool name##_added = add_case(#name, name); \
  void name(Trial&(trial))

}  // namespace detection_ops::native
