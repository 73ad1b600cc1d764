#include "trial.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace detection_ops::native {
namespace {

template <typename T>
T stored_as(double value) {
  if constexpr (std::is_integral_v<T>) {
    // Not a cast: vectorised for POWER and run under QEMU, that zeroes the value next to a NaN.
    return static_cast<T>(std::isnan(value) ? 0 : std::llround(clamp(value, -1e18, 1e18)));
  } else {
    return narrow<T>(static_cast<Wide<T>>(value));
  }
}

template <typename T>
std::vector<std::byte> bytes_of(const std::vector<double>& values) {
  std::vector<std::byte> bytes(values.size() * sizeof(T));
  for (size_t i = 0; i < values.size(); ++i) {
    const T value = stored_as<T>(values[i]);
    memcpy(&bytes[i * sizeof(T)], &value, sizeof(T));
  }
  return bytes;
}

std::vector<std::byte> bytes_of(DType dtype, const std::vector<double>& values) {
  switch (dtype) {
    case DType::kFloat16:
      return bytes_of<Float16>(values);
    case DType::kBFloat16:
      return bytes_of<BFloat16>(values);
    case DType::kFloat32:
      return bytes_of<float>(values);
    case DType::kFloat64:
      return bytes_of<double>(values);
    case DType::kUInt8:
    case DType::kInt8:
      return bytes_of<uint8_t>(values);
    case DType::kUInt16:
    case DType::kInt16:
      return bytes_of<uint16_t>(values);
    case DType::kUInt32:
    case DType::kInt32:
      return bytes_of<uint32_t>(values);
    default:
      return bytes_of<uint64_t>(values);
  }
}

std::map<std::string, Case>& registry() {
  static std::map<std::string, Case> by_name;
  return by_name;
}

}  // namespace

const std::map<std::string, Case>& cases() {
  return registry();
}

bool add_case(const char* name, Case run) noexcept {
  if (registry().emplace(name, run).second) return true;
  std::fprintf(stderr, "two cases are named %s\n", name);
  std::abort();
}

int Trial::below(int limit) {
  return static_cast<int>(random_() % limit);
}

double Trial::between(double low, double high) {
  return low + (high - low) * (static_cast<double>(random_()) * 0x1p-32);
}

double Trial::hostile() {
  const double sign = any({-1.0, 1.0});
  return sign * any({kNan, kInfinity, 1e308, 3e38, 0x1p63, 0x1p31, 65504.0, 1e-7, 1e-40, 0.0});
}

void* Trial::input(DType dtype, const std::vector<double>& values) {
  return memory_.emplace_back(bytes_of(dtype, values)).data();
}

void* Trial::output(DType dtype, int64_t size) {
  return input(dtype, std::vector<double>(size, garbage_));
}

View2d Trial::input_2d(DType dtype, const std::vector<double>& values, int columns) {
  const int rows = static_cast<int>(values.size()) / columns;
  if (one_in(2)) return {input(dtype, values), columns, 1, rows, dtype};
  std::vector<double> transposed(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    transposed[i % columns * rows + i / columns] = values[i];
  return {input(dtype, transposed), 1, rows, rows, dtype};
}

View4d Trial::output_4d(DType dtype, Shape shape, Layout layout) {
  View4d maps = lay_out(shape, layout);
  maps.data = output(dtype, maps.elements());
  return maps;
}

void Trial::record(double value) {
  // Each step is one-to-one, so a change to a single value always changes the digest.
  digest_ = (digest_ ^ bit_cast<uint64_t>(std::isnan(value) ? kNan : value)) * 0x9e3779b97f4a7c15U;
  digest_ = (digest_ ^ (digest_ >> 32)) + 1;
}

void Trial::record(DType dtype, const void* data, int64_t size) {
  const View2d values = {data, 1, 0, static_cast<int>(size), dtype};
  for (int64_t i = 0; i < size; ++i) record(values.at<double>(i));
}

View4d Trial::lay_out(Shape shape, Layout layout) {
  const auto strided = [&](int64_t n, int64_t c, int64_t y, int64_t x) {
    return View4d{nullptr, n, c, y, x, shape.count, shape.channels, shape.height, shape.width};
  };
  const auto planar = [&](int64_t y, int64_t x) {
    return strided(y * shape.height * shape.channels, y * shape.height, y, x);
  };
  switch (layout) {
    case Layout::kContiguous:
      return planar(shape.width, 1);
    case Layout::kChannelsLast:
      return strided(0, 0, 0, 0).channels_last_at(nullptr);
    case Layout::kGapped:
      return planar(2 * shape.width + 3, 2);
    default:
      return strided(1, 0, 0, 0);
  }
}

int64_t Trial::extent_of(const View4d& maps) {
  if (maps.elements() == 0) return 0;
  return maps.offset(maps.count - 1, maps.channels - 1, maps.height - 1, maps.width - 1) + 1;
}

}  // namespace detection_ops::native
