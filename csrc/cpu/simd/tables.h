// Which kernel tables this build has. Each is one .cpp file here, which sets OPS_VECTOR_BYTES and
// includes make_table.h.
//
// Those files are compiled with their own instruction-set flags, so the linker must never choose
// one of their functions to stand for another file's. Everything in this folder therefore has
// internal linkage, and calls only OPS_INLINE functions from outside it: nothing from std.
#pragma once

#include "cpu/kernels.h"

#if defined(__GNUC__) && defined(__x86_64__)
#define OPS_SIMD_X86
#define OPS_SIMD_BASELINE "sse2"
#elif defined(__GNUC__) && defined(__aarch64__)
#define OPS_SIMD_BASELINE "neon"
#endif

namespace detection_ops::cpu {

extern const Kernels kAvx512Kernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kBaselineKernels;
extern const Kernels kPortableKernels;

}  // namespace detection_ops::cpu
