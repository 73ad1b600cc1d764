// What a CUDA twin needs of its caller. Twins queue their work on its stream, and return.
#pragma once

#include "core/base.h"

namespace detection_ops::cuda {

// Where one call runs. Its device is current while the context lives.
class Context {
 public:
  virtual ~Context() = default;

  // A cudaStream_t.
  virtual void* stream() const = 0;

  // Uninitialised and 256-byte aligned. Valid for work queued on stream() while the context lives.
  template <typename T>
  T* allocate(int64_t count) {
    return static_cast<T*>(allocate_bytes(count * int64_t{sizeof(T)}));
  }

 private:
  virtual void* allocate_bytes(int64_t bytes) = 0;
};

}  // namespace detection_ops::cuda
