#include "cpu/simd/dispatch.h"

#include <atomic>
#include <stdexcept>

namespace detection_ops::cpu {
namespace {

std::vector<SimdPath> detect_paths() {
  std::vector<SimdPath> paths;
#if OPS_MAX_VECTOR_BYTES == 64
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    paths.push_back({"avx512", 64});
  }
  if (__builtin_cpu_supports("avx2")) paths.push_back({"avx2", 32});
  paths.push_back({"sse2", 16});
#elif OPS_MAX_VECTOR_BYTES == 16
  paths.push_back({"neon", 16});
#endif
  paths.push_back({"portable", 0});
  return paths;
}

// Never destroyed, as another thread may be in a kernel while the process ends.
const std::vector<SimdPath>& supported_paths() {
  static const auto* paths = new std::vector<SimdPath>(detect_paths());
  return *paths;
}

std::atomic<size_t> current_path{0};

}  // namespace

const SimdPath& simd_path() {
  return supported_paths()[current_path];
}

std::vector<std::string> simd_paths() {
  std::vector<std::string> names;
  for (const SimdPath& path : supported_paths()) names.emplace_back(path.name);
  return names;
}

void set_simd_path(const std::string& name) {
  const std::vector<std::string> names = simd_paths();
  std::string choices;
  for (size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return current_path.store(i);
    choices += (i > 0 ? ", " : "") + names[i];
  }
  throw std::invalid_argument("DETECTION_OPS_SIMD must be one of " + choices +
                              " on this CPU, got '" + name + "'");
}

}  // namespace detection_ops::cpu
