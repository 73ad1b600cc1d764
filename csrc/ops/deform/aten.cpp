#include "ops/deform/aten.h"

#include <stdexcept>
#include <string>

#ifdef DETECTION_OPS_WITH_CUDA
#include "ops/cuda_context.h"
#endif

namespace detection_ops::aten {
namespace {

using torch::stable::detail::from;
using torch::stable::detail::to;

// The stable ABI's dispatcher cannot pass a Scalar, such as `beta`. These entry points take
// doubles.
struct Products {
  decltype(&aoti_torch_cpu_bmm_out) bmm;
  decltype(&aoti_torch_cpu_addmm_out) addmm;
  decltype(&aoti_torch_cpu_baddbmm_out) baddbmm;
};

const Products& products_for([[maybe_unused]] const Tensor& tensor) {
#ifdef DETECTION_OPS_WITH_CUDA
  if (tensor.is_cuda()) {
    using cuda::find_in_torch_cuda;
    static const Products kCuda = {
        reinterpret_cast<decltype(Products::bmm)>(find_in_torch_cuda("aoti_torch_cuda_bmm_out")),
        reinterpret_cast<decltype(Products::addmm)>(
            find_in_torch_cuda("aoti_torch_cuda_addmm_out")),
        reinterpret_cast<decltype(Products::baddbmm)>(
            find_in_torch_cuda("aoti_torch_cuda_baddbmm_out"))};
    return kCuda;
  }
#endif
  static const Products kCpu = {aoti_torch_cpu_bmm_out, aoti_torch_cpu_addmm_out,
                                aoti_torch_cpu_baddbmm_out};
  return kCpu;
}

// The stable ABI reports only that a call failed. The likely cause is that cuBLAS or a reduction
// could not have its workspace, and then allocating as much throws the right error.
void require(AOTITorchError status, const char* operation, const Tensor& result) {
  constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;
  if (status == AOTI_TORCH_SUCCESS) return;
  allocate_dense(result, ScalarType::Byte, {kWorkspaceBytes});
  throw std::runtime_error(std::string("detection_ops: PyTorch's ") + operation + " failed");
}

// For an `out` overload, which returns that argument.
template <typename... Arguments>
AOTITorchError dispatch(const char* op, const char* overload, const Arguments&... arguments) {
  StableIValue stack[] = {from(arguments)...};
  const AOTITorchError status = torch_call_dispatcher(op, overload, stack, TORCH_ABI_VERSION);
  if (status == AOTI_TORCH_SUCCESS) to<Tensor>(stack[0]);  // frees the handle
  return status;
}

Tensor converted(const Tensor& matrices, ScalarType type) {
  Tensor result =
      allocate_dense(matrices, type, {matrices.size(0), matrices.size(1), matrices.size(2)});
  copy(matrices, result);
  return result;
}

// The last `axes` of a batch of one.
Tensor squeezed(const Tensor& batch, size_t axes) {
  return view(batch, 0, batch.sizes().slice(3 - axes), batch.strides().slice(3 - axes));
}

}  // namespace

Tensor view(const Tensor& tensor, int64_t offset, Sizes sizes, Sizes strides) {
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(tensor.get(), static_cast<int64_t>(sizes.size()), sizes.data(),
                                     strides.data(), offset, &handle));
  return Tensor(handle);
}

void copy(const Tensor& from, const Tensor& to) {
  const Tensor untracked = view(from, 0, from.sizes(), from.strides());
  require(aoti_torch_copy_(to.get(), untracked.get(), 0), "copy_", to);
}

void fill_with_zeros(const Tensor& tensor) {
  require(aoti_torch_zero_(tensor.get()), "zero_", tensor);
}

void sum_rows(const Tensor& matrix, const Tensor& sums) {
  const std::optional<std::vector<int64_t>> axes = std::vector<int64_t>{0};
  const std::optional<ScalarType> type = sums.scalar_type();
  require(dispatch("aten::sum", "IntList_out", matrix, axes, false, type, sums), "sum", sums);
}

void multiply(const Tensor& a, const Tensor& b, const Tensor& product) {
  const auto bmm = [&](const Tensor& left, const Tensor& right) {
    require(products_for(product).bmm(product.get(), left.get(), right.get()), "bmm", product);
  };
  const ScalarType type = product.scalar_type();
  if (a.scalar_type() == type) return bmm(a, b);
  // Before Ampere, PyTorch refuses this for bfloat16.
  if (dispatch("aten::bmm", "dtype_out", a, b, type, product) != AOTI_TORCH_SUCCESS) {
    bmm(converted(a, type), converted(b, type));
  }
}

void multiply_add(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& product) {
  const Products& products = products_for(product);
  if (product.size(0) > 1) {
    return require(products.baddbmm(product.get(), bias.get(), a.get(), b.get(), 1, 1), "baddbmm",
                   product);
  }
  // In this form, cuBLAS can add the bias in the product's epilogue.
  require(products.addmm(squeezed(product, 2).get(), squeezed(bias, 1).get(), squeezed(a, 2).get(),
                         squeezed(b, 2).get(), 1, 1),
          "addmm", product);
}

}  // namespace detection_ops::aten
