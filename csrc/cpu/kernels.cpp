// Chooses the kernel table at run time.
#include "cpu/kernels.h"

#include <atomic>
#include <stdexcept>

#include "cpu/simd/tables.h"

namespace detection_ops::cpu {
namespace {

std::vector<const Kernels*> supported_tables() {
  std::vector<const Kernels*> tables;
#ifdef OPS_SIMD_X86
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    tables.push_back(&kAvx512Kernels);
  }
  if (__builtin_cpu_supports("avx2")) tables.push_back(&kAvx2Kernels);
#endif
#ifdef OPS_SIMD_BASELINE
  tables.push_back(&kBaselineKernels);
#endif
  tables.push_back(&kPortableKernels);
  return tables;
}

std::atomic<const Kernels*>& current_table() {
  static std::atomic<const Kernels*> table{supported_tables().front()};
  return table;
}

}  // namespace

const Kernels& kernels() {
  return *current_table().load();
}

std::vector<std::string> simd_paths() {
  std::vector<std::string> names;
  for (const Kernels* table : supported_tables()) names.emplace_back(table->name);
  return names;
}

void set_simd_path(const std::string& name) {
  std::string choices;
  for (const Kernels* table : supported_tables()) {
    if (name == table->name) return current_table().store(table);
    choices += (choices.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::invalid_argument("DETECTION_OPS_SIMD must be one of " + choices +
                              " on this CPU, got '" + name + "'");
}

}  // namespace detection_ops::cpu
