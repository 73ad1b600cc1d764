// Launching kernels, and reporting what goes wrong.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/common/context.h"

namespace detection_ops::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  std::string message = std::string("detection_ops: CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Rebuild with this GPU visible, or name it in TORCH_CUDA_ARCH_LIST.";
  }
  throw std::runtime_error(message);
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream());
}

// With more shared memory than this, a kernel would have to opt in on each device. The rest of the
// 48 KiB is for its static variables.
constexpr int kMaxSharedBytes = 47 << 10;

struct LaunchConfig {
  int64_t blocks_x;
  int64_t blocks_y;
  int threads;
  int shared_bytes = 0;
};

inline LaunchConfig elementwise_config(int64_t items) {
  constexpr int kThreads = 256;
  return {ceil_div(items, kThreads), 1, kThreads};
}

// In a launch by elementwise_config over [rows, columns] items, calls `visit(index, row, column)`
// if this thread has one.
template <typename Visit>
__device__ __forceinline__ void for_own_item(int rows, int columns, const Visit& visit) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= int64_t{rows} * columns) return;
  visit(index, static_cast<int>(index / columns), static_cast<int>(index % columns));
}

// An empty grid is no work, and no error.
template <typename... Parameters>
void launch(void (*kernel)(Parameters...), const Context& context, const LaunchConfig& shape,
            const NonDeduced<Parameters>&... arguments) {
  if (shape.blocks_x == 0 || shape.blocks_y == 0) return;
  if (shape.blocks_x > INT32_MAX || shape.blocks_y > UINT16_MAX) {
    throw std::length_error("detection_ops: the tensors are too large for one CUDA launch");
  }
  const dim3 blocks(static_cast<unsigned>(shape.blocks_x), static_cast<unsigned>(shape.blocks_y));
  kernel<<<blocks, shape.threads, shape.shared_bytes, stream_of(context)>>>(arguments...);
  check(cudaGetLastError());
}

template <typename T>
void memset_zero(T* memory, int64_t count, const Context& context) {
  if (count > 0) check(cudaMemsetAsync(memory, 0, count * sizeof(T), stream_of(context)));
}

template <typename T>
T* allocate_zeros(Context& context, int64_t count) {
  T* memory = context.allocate<T>(count);
  memset_zero(memory, count, context);
  return memory;
}

}  // namespace detection_ops::cuda
