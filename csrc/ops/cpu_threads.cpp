#include <exception>

#include "cpu/common/threads.h"
#include "ops/torch_api.h"

namespace detection_ops::cpu {

int thread_count() {
  return static_cast<int>(torch::stable::get_num_threads());
}

void run_workers(int workers, const std::function<void()>& work) {
  // An exception that crossed the stable ABI would lose its type and its message.
  std::exception_ptr failure;
  std::atomic<bool> failed{false};
  torch::stable::parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
    try {
      for (int64_t worker = begin; worker < end; ++worker) work();
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace detection_ops::cpu
