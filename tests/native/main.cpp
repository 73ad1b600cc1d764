// Runs every case on every SIMD path, with no PyTorch. It takes a thread count, and prints a line
// for each trial:
//
//     <path> <case>/<trial number> <digest>
//
// tests/platforms/test_kernels.py builds this for several processors and compares the digests.
#include <future>
#include <iostream>

#include "cpu/common/threads.h"
#include "cpu/simd/dispatch.h"
#include "trial.h"

namespace detection_ops {
namespace {

int threads = 1;

void run_cases(const std::string& path) {
  cpu::set_simd_path(path);
  for (const auto& [name, run] : native::cases()) {
    for (int number = 0, count = 1; number < count; ++number) {
      // Flushed first, so that the last line names the trial that crashed.
      std::cout << path << ' ' << name << '/' << number << ' ' << std::flush;
      native::Trial trial(number, /*garbage=*/100 + threads);
      run(trial);
      std::cout << trial.digest() << '\n';
      count = trial.combinations();
    }
  }
}

}  // namespace

int cpu::thread_count() {
  return threads;
}

void cpu::run_workers(int workers, const std::function<void()>& work) {
  std::vector<std::future<void>> others;
  for (int i = 1; i < workers; ++i) others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace detection_ops

int main(int count, char** arguments) {
  using namespace detection_ops;
  if (count > 1) threads = std::stoi(arguments[1]);
  for (const std::string& path : cpu::simd_paths()) run_cases(path);
}
