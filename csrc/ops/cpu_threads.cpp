#include <exception>
#include <fstream>
#include <future>
#include <sstream>
#include <string>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif

#include "cpu/common/threads.h"
#include "ops/torch_api.h"

namespace detection_ops::cpu {
namespace {

// Whether Linux made this process by a fork, with no exec since.
bool loaded_after_fork() {
  constexpr unsigned kForkNoExec = 0x40;  // PF_FORKNOEXEC
  constexpr int kFieldsBeforeFlags = 6;   // after the program's name. See proc_pid_stat(5).
  std::string text;
  std::getline(std::ifstream("/proc/self/stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> text;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

// A forked child inherits OpenMP's pool without its threads, and would wait for them for ever.
std::atomic<bool> forked{false};

#ifndef _WIN32
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif

void run_on_new_threads(int workers, const std::function<void()>& work) {
  std::vector<std::future<void>> others;
  for (int i = 1; i < workers; ++i) others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace

int thread_count() {
  return static_cast<int>(torch::stable::get_num_threads());
}

void run_workers(int workers, const std::function<void()>& work) {
  static const bool kLoadedAfterFork = loaded_after_fork();
  if (forked || kLoadedAfterFork) return run_on_new_threads(workers, work);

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
