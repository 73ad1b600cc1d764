// How an op with a result of variable length learns that length.
#pragma once

#include "cuda/common/context.h"

namespace detection_ops::cuda {

// A word of pinned host memory that a kernel writes, which is quicker than a copy after the kernel.
class ResultLength {
 public:
  // Throws under graph capture. Failing in `wait` instead would spoil the whole capture.
  ResultLength(const char* op, const Context& context);
  ~ResultLength();
  ResultLength(const ResultLength&) = delete;
  ResultLength& operator=(const ResultLength&) = delete;

  int* address() const { return word_; }

  // Its value once the work queued so far is done.
  int wait();

 private:
  const Context& context_;
  int* word_;
  bool waited_ = false;
};

}  // namespace detection_ops::cuda
