// Run-time dispatch between instruction sets.
//
// A family's inner loops form a table of function pointers, which a `*.simd.cpp` file fills in. The
// build compiles that file once for each value of OPS_VECTOR_BYTES, with that instruction set's
// flags. The rest of the CPU code is compiled once. Every table of a family gives the same bits.
//
// The linker must never take a function of those objects to stand for another object's copy, which
// would run AVX on any CPU. So their code has internal linkage, and calls only OPS_INLINE functions
// from outside: nothing from std.
#pragma once

#include <string>
#include <vector>

#if defined(__GNUC__) && defined(__x86_64__)
#define OPS_MAX_VECTOR_BYTES 64
#elif defined(__GNUC__) && defined(__aarch64__)
#define OPS_MAX_VECTOR_BYTES 16
#else
#define OPS_MAX_VECTOR_BYTES 0
#endif

namespace detection_ops::cpu {

struct SimdPath {
  const char* name;
  int vector_bytes;  // 0 for scalar loops
};

// The path in use: the widest that this CPU runs, until set_simd_path names another.
const SimdPath& simd_path();

// The names of the paths that this CPU runs, widest first.
std::vector<std::string> simd_paths();

// Throws std::invalid_argument unless `name` is one of simd_paths().
void set_simd_path(const std::string& name);

// Specialised by the table's `*.simd.cpp`.
template <typename View2d, int kVectorBytes>
const View2d& simd_table_for();

// The table for the path in use.
template <typename View2d>
const View2d& simd_table() {
  [[maybe_unused]] const int bytes = simd_path().vector_bytes;
#if OPS_MAX_VECTOR_BYTES >= 64
  if (bytes == 64) return simd_table_for<View2d, 64>();
  if (bytes == 32) return simd_table_for<View2d, 32>();
#endif
#if OPS_MAX_VECTOR_BYTES >= 16
  if (bytes == 16) return simd_table_for<View2d, 16>();
#endif
  return simd_table_for<View2d, 0>();
}

}  // namespace detection_ops::cpu
