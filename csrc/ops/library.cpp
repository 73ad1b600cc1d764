#define OPS_DEFINES_EXPORTS
#include "ops/library.h"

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

void set_error_handler(ErrorHandler handler) {
  error_handler = handler;
}

}  // namespace detection_ops::library
