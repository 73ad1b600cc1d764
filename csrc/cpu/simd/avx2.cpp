// The kernels for AVX2.
#include "cpu/simd/tables.h"

#ifdef OPS_SIMD_X86
#define OPS_VECTOR_BYTES 32
#include "cpu/simd/make_table.h"

constexpr detection_ops::cpu::Kernels detection_ops::cpu::kAvx2Kernels = make_table("avx2");
#endif
