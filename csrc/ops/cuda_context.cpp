#include "ops/cuda_context.h"

#ifdef DETECTION_OPS_WITH_CUDA

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <stdexcept>
#include <string>

#include "ops/errors.h"

namespace detection_ops::cuda {
namespace {

// Null unless PyTorch has loaded its CUDA library, and that library exports `name`.
void* torch_cuda_symbol(const char* name) {
#ifdef _WIN32
  HMODULE library = GetModuleHandleW(L"torch_cuda.dll");
  return library ? reinterpret_cast<void*>(GetProcAddress(library, name)) : nullptr;
#else
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  return library ? dlsym(library, name) : nullptr;
#endif
}

struct CudaShim {
  template <typename Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(find_in_torch_cuda(name));
  }

  using GetStream = AOTITorchError(int32_t device, void** stream);
  using Allocate = AOTITorchError(uint64_t bytes, void** memory);
  using Free = AOTITorchError(void* memory);

  GetStream* get_stream = find<GetStream>("aoti_torch_get_current_cuda_stream");
  // Raw blocks of the caching allocator cost a fraction of what tensors do.
  Allocate* allocate = find<Allocate>("aoti_torch_cuda_caching_allocator_raw_alloc");
  Free* free = find<Free>("aoti_torch_cuda_caching_allocator_raw_delete");
};

const CudaShim& shim() {
  static const CudaShim kShim;
  return kShim;
}

}  // namespace

void* find_in_torch_cuda(const char* name) {
  void* symbol = torch_cuda_symbol(name);
  if (!symbol) throw std::runtime_error(std::string("libtorch_cuda lacks ") + name);
  return symbol;
}

TorchContext::TorchContext(const Tensor& on_device) : guard_(on_device.get_device_index()) {
  TORCH_ERROR_CODE_CHECK(shim().get_stream(on_device.get_device_index(), &stream_));
}

void TorchContext::Free::operator()(void* memory) const {
  shim().free(memory);
}

void* TorchContext::allocate_bytes(int64_t bytes) {
  void* memory = nullptr;
  if (bytes > 0 && shim().allocate(bytes, &memory) != AOTI_TORCH_SUCCESS) {
    throw_out_of_memory("CUDA", static_cast<double>(bytes));
  }
  return scratch_.emplace_back(memory).get();
}

}  // namespace detection_ops::cuda

#endif
