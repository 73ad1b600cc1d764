// The CUDA twins. They queue work and return, except that those with a count wait once to learn it.
#pragma once

#include "core/problems.h"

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

void solve(const RoiAlignForward& problem, Context& context);
void solve(const RoiAlignBackward& problem, Context& context);
void solve(const RoiPoolForward& problem, Context& context);
void solve(const RoiPoolBackward& problem, Context& context);
int solve(const Nms& problem, Context& context);
int solve(const SoftNms& problem, Context& context);
void solve(const MulticlassNms& problem, Context& context);
void solve(const BoxIou& problem, Context& context);
void solve(const PasteMasks& problem, Context& context);
void solve(const DecodeProposals& problem, Context& context);
void solve(const DecodeDetections& problem, Context& context);

}  // namespace detection_ops::cuda
