// Integer division without the divide instruction, which a GPU emulates.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// For a `number` from 0 to 2^16 and a positive `divisor`. The half keeps the true quotient further
// from an integer than the error of the fast division.
__device__ __forceinline__ int fast_divide(int number, int divisor) {
  return static_cast<int>(
      __fdividef(static_cast<float>(number) + 0.5F, static_cast<float>(divisor)));
}

// For a positive `value`.
OPS_INLINE int ceil_log2(int value) {
#ifdef __CUDA_ARCH__
  return highest_bit(value - 1) + 1;
#else
  int bits = 0;
  while ((int64_t{1} << bits) < value) ++bits;
  return bits;
#endif
}

// Divides numbers in [0, 2^31) by multiplying (Granlund and Montgomery, 1994).
class FastDivmod {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  FastDivmod() = default;
  OPS_INLINE explicit FastDivmod(int value) : value_(max(value, 1)), shift_(ceil_log2(value_)) {
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  OPS_INLINE int value() const { return value_; }

  __device__ __forceinline__ Result divmod(int number) const {
    const auto bits = static_cast<uint32_t>(number);
    const auto quotient = static_cast<int>((__umulhi(bits, multiplier_) + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_;
  int shift_;
  uint32_t multiplier_;
};

}  // namespace detection_ops::cuda
