// Between PyTorch's tensors and the kernels' views: allocation and borrowing.
#pragma once

#include <array>
#include <optional>

#include "core/views.h"
#include "ops/torch_api.h"

namespace detection_ops {

using Shape4d = std::array<int64_t, 4>;

// Empty for types that no kernel reads. Booleans read as bytes.
std::optional<DType> dtype_of(const Tensor& tensor);

// These allocate on the device of `like`, and throw (see errors.h) if memory runs out.
Tensor allocate_dense(const Tensor& like, ScalarType type, Sizes sizes);
Tensor allocate_4d(const Tensor& like, ScalarType type, const Shape4d& shape, bool channels_last);

// The first `rows` of a dense vector or matrix, as a view.
Tensor prefix_of(const Tensor& tensor, int64_t rows);

// These expect a tensor that has passed its checks.
View2d view_2d(const Tensor& tensor);
StridedView strided_view(const Tensor& tensor);
View4d view_4d(const Tensor& tensor);

// The memory of an int64 result.
int64_t* int64_data(const Tensor& result);

}  // namespace detection_ops
