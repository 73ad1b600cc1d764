// The kernels for AVX-512 (F, BW, DQ and VL).
#include "cpu/simd/tables.h"

#ifdef OPS_SIMD_X86
#define OPS_VECTOR_BYTES 64
#include "cpu/simd/make_table.h"

constexpr detection_ops::cpu::Kernels detection_ops::cpu::kAvx512Kernels = make_table("avx512");
#endif
