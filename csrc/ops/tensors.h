// Between PyTorch's tensors and the kernels' views: allocation and borrowing.
#pragma once

#include <array>
#include <initializer_list>
#include <optional>

#include "core/views.h"
#include "ops/torch_api.h"

namespace detection_ops {

using MapsShape = std::array<int64_t, 4>;

// Empty for types that no kernel reads. Booleans read as bytes.
std::optional<DType> dtype_of(const Tensor& tensor);

// These allocate on the device of `like`, and raise torch.OutOfMemoryError if CUDA memory runs out.
Tensor allocate_dense(const Tensor& like, ScalarType type, std::initializer_list<int64_t> shape);
Tensor allocate_maps(const Tensor& like, ScalarType type, const MapsShape& shape,
                     bool channels_last);

// The first `size` elements of a vector, as a view.
Tensor head_of(const Tensor& vector, int64_t size);

// These expect a tensor that has passed its checks.
Table table_of(const Tensor& tensor);
Array array_of(const Tensor& tensor);
Maps maps_of(const Tensor& tensor);

// The memory of an int64 result.
int64_t* integers_of(const Tensor& result);

}  // namespace detection_ops
