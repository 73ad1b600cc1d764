// Between PyTorch's tensors and the kernels' views: allocation and borrowing.
#pragma once

#include <array>
#include <optional>

#include "core/views.h"
#include "torch_api.h"

namespace detection_ops {

using MapsShape = std::array<int64_t, 4>;

// Empty for types that no kernel reads. Booleans read as bytes.
std::optional<DType> dtype_of(const Tensor& tensor);

// These allocate on the device of `like`, and raise torch.OutOfMemoryError if CUDA memory runs out.
Tensor allocate_vector(const Tensor& like, ScalarType type, int64_t size);
Tensor allocate_maps(const Tensor& like, ScalarType type, const MapsShape& shape,
                     bool channels_last);

// The first `size` elements of a vector, as a view.
Tensor head_of(const Tensor& vector, int64_t size);

// These expect a tensor that has passed its checks.
Table table_of(const Tensor& tensor);
Maps maps_of(const Tensor& tensor);

}  // namespace detection_ops
