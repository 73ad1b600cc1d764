#include "ops/tensors.h"

#include <algorithm>
#include <stdexcept>

#include "ops/errors.h"

namespace detection_ops {
namespace {

constexpr size_t kMaxAxes = 8;

const char* device_name(const Tensor& tensor) {
  return tensor.is_cuda() ? "CUDA" : "CPU";
}

Tensor allocate(const Tensor& like, ScalarType type, Sizes sizes, Sizes strides) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const auto dtype = to<int32_t>(from(type));
  const int32_t device =
      like.is_cuda() ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                               dtype, device, like.get_device_index(),
                               &handle) == AOTI_TORCH_SUCCESS) {
    return Tensor(handle);
  }

  // The stable ABI reports only that the call failed.
  auto bytes = static_cast<double>(aoti_torch_dtype_element_size(dtype));
  for (const int64_t size : sizes) bytes *= static_cast<double>(size);
  throw_out_of_memory(device_name(like), bytes);
}

// Only results are ever written through these pointers. Asking for a mutable one would make
// PyTorch copy a copy-on-write input.
void* data_of(const Tensor& tensor) {
  return const_cast<void*>(tensor.const_data_ptr());
}

}  // namespace

std::optional<DType> dtype_of(const Tensor& tensor) {
  static const std::pair<int32_t, DType> kKnown[] = {
      {aoti_torch_dtype_float32(), DType::kFloat32},
      {aoti_torch_dtype_float16(), DType::kFloat16},
      {aoti_torch_dtype_bfloat16(), DType::kBFloat16},
      {aoti_torch_dtype_float64(), DType::kFloat64},
      {aoti_torch_dtype_int64(), DType::kInt64},
      {aoti_torch_dtype_int32(), DType::kInt32},
      {aoti_torch_dtype_int16(), DType::kInt16},
      {aoti_torch_dtype_int8(), DType::kInt8},
      {aoti_torch_dtype_uint64(), DType::kUInt64},
      {aoti_torch_dtype_uint32(), DType::kUInt32},
      {aoti_torch_dtype_uint16(), DType::kUInt16},
      {aoti_torch_dtype_uint8(), DType::kUInt8},
      {aoti_torch_dtype_bool(), DType::kUInt8}};
  int32_t code = 0;
  aoti_torch_get_dtype(tensor.get(), &code);
  for (const auto& [known, dtype] : kKnown) {
    if (known == code) return dtype;
  }
  return std::nullopt;
}

Tensor allocate_dense(const Tensor& like, ScalarType type, Sizes sizes) {
  std::array<int64_t, kMaxAxes> strides = {};
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides.at(axis) = stride;
    if (axis > 0) stride *= max(sizes[axis], 1);
  }
  return allocate(like, type, sizes, {strides.data(), sizes.size()});
}

Tensor allocate_4d(const Tensor& like, ScalarType type, const Shape4d& shape, bool channels_last) {
  // The strides are PyTorch's own for each format, also where a size is zero.
  const auto [n, c, h, w] = shape;
  const double row_elements = static_cast<double>(max(c, 1)) * static_cast<double>(h * w);
  if (row_elements > 0x1p62) throw_out_of_memory(device_name(like), row_elements);
  if (channels_last) return allocate(like, type, {n, c, h, w}, {h * w * c, 1, w * c, c});
  const int64_t row = max(w, 1);
  const int64_t map = max(h, 1) * row;
  return allocate(like, type, {n, c, h, w}, {max(c, 1) * map, map, row, 1});
}

Tensor prefix_of(const Tensor& tensor, int64_t rows) {
  const int64_t axes = tensor.dim();
  const int64_t columns = axes > 1 ? tensor.size(1) : 1;
  const int64_t sizes[] = {rows, columns};
  const int64_t strides[] = {columns, 1};
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(tensor.get(), axes, sizes, strides, 0, &handle));
  return Tensor(handle);
}

View2d view_2d(const Tensor& tensor) {
  const Sizes strides = tensor.strides();
  return {data_of(tensor), strides[0], strides.size() > 1 ? strides[1] : 0,
          static_cast<int>(tensor.size(0)), dtype_of(tensor).value_or(DType{})};
}

StridedView strided_view(const Tensor& tensor) {
  const Sizes strides = tensor.strides();
  StridedView array = {data_of(tensor), {}, dtype_of(tensor).value_or(DType{})};
  if (strides.size() > std::size(array.strides)) throw std::logic_error("too many axes for a view");
  std::copy(strides.begin(), strides.end(), array.strides);
  return array;
}

View4d view_4d(const Tensor& tensor) {
  const Sizes strides = tensor.strides();
  const Sizes sizes = tensor.sizes();
  const auto size = [&](size_t axis) { return static_cast<int>(sizes[axis]); };
  return {data_of(tensor), strides[0], strides[1], strides[2], strides[3],
          size(0),         size(1),    size(2),    size(3)};
}

int64_t* int64_data(const Tensor& result) {
  return static_cast<int64_t*>(result.mutable_data_ptr());
}

}  // namespace detection_ops
