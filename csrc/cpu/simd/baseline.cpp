// The kernels for the 128-bit vectors that every x86-64 (SSE2) and AArch64 (NEON) CPU has.
#include "cpu/simd/tables.h"

#ifdef OPS_SIMD_BASELINE
#define OPS_VECTOR_BYTES 16
#include "cpu/simd/make_table.h"

constexpr detection_ops::cpu::Kernels detection_ops::cpu::kBaselineKernels =
    make_table(OPS_SIMD_BASELINE);
#endif
