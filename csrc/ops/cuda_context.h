// The Context that PyTorch provides: a tensor's device, its current stream, the caching allocator.
#pragma once

#include <memory>
#include <vector>

#include "cuda/common/context.h"
#include "ops/torch_api.h"

namespace detection_ops::cuda {

// The stable ABI's CUDA functions are looked up rather than linked, so that the same binary also
// imports beside a CPU-only PyTorch. Throws if there is none of that name.
void* find_in_torch_cuda(const char* name);

class TorchContext final : public Context {
 public:
  explicit TorchContext(const Tensor& on_device);

  void* stream() const override { return stream_; }

 private:
  struct Free {
    void operator()(void* memory) const;
  };

  void* allocate_bytes(int64_t bytes) override;

  torch::stable::accelerator::DeviceGuard guard_;
  void* stream_ = nullptr;
  std::vector<std::unique_ptr<void, Free>> scratch_;
};

}  // namespace detection_ops::cuda
