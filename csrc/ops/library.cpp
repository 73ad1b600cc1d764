#define OPS_DEFINES_EXPORTS
#include "ops/library.h"

#include "core/variant.h"
#include "cpu/simd/dispatch.h"
#include "ops/errors.h"

namespace detection_ops::library {

bool has_cuda() {
#ifdef DETECTION_OPS_WITH_CUDA
  return true;
#else
  return false;
#endif
}

const char* simd_path() {
  return cpu::simd_path().name;
}

std::vector<std::string> simd_paths() {
  return cpu::simd_paths();
}

void set_simd_path(const std::string& name) {
  cpu::set_simd_path(name);
}

std::vector<std::string> variants() {
  std::vector<std::string> names;
  Variant::for_each([&](const Variant& variant) { names.emplace_back(variant.name()); });
  return names;
}

void force_variant(const std::string& name, std::optional<bool> on) {
  using Mode = Variant::Mode;
  bool found = false;
  Variant::for_each([&](Variant& variant) {
    if (name != variant.name()) return;
    variant.set_mode(on ? (*on ? Mode::kOn : Mode::kOff) : Mode::kAuto);
    found = true;
  });
  if (!found) throw_invalid_argument("this build has no kernel variant named '" + name + "'");
}

std::vector<std::string> take_variants_run() {
  std::vector<std::string> names;
  Variant::for_each([&](Variant& variant) {
    if (variant.take_record()) names.emplace_back(variant.name());
  });
  return names;
}

void set_error_handler(ErrorHandler handler) {
  error_handler = handler;
}

}  // namespace detection_ops::library
