// The operations of PyTorch's own that the deformable ops call. Each writes into a tensor that the
// caller has allocated, so autocast leaves it alone and a failed allocation keeps its type.
#pragma once

#include "ops/tensors.h"

namespace detection_ops::aten {

// A view that autograd does not track. `offset` counts from the first element of `tensor`.
Tensor view(const Tensor& tensor, int64_t offset, Sizes sizes, Sizes strides);

// Kernels and BLAS choose their loads, and with them the order of sums, by alignment. Copying what
// is misaligned keeps the fast loads, and the same bits.
constexpr int kAlignment = 16;
inline bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kAlignment == 0;
}

// Converts and broadcasts.
void copy(const Tensor& from, const Tensor& to);
void fill_with_zeros(const Tensor& tensor);

// Sums a matrix down its columns, in the type of `sums`.
void sum_rows(const Tensor& matrix, const Tensor& sums);

// `a @ b`, for batches of matrices. On CUDA, `product` may be float32 where they are half.
void multiply(const Tensor& a, const Tensor& b, const Tensor& product);
// `a @ b + bias`, where `bias` is [batch, 1, columns].
void multiply_add(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& product);

}  // namespace detection_ops::aten
