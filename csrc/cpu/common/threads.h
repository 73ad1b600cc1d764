// Threading, on PyTorch's own pool.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "core/base.h"

namespace detection_ops::cpu {

// These two are all that the CPU kernels need from PyTorch. See ops/cpu_threads.cpp.
int thread_count();
// Calls `work` `workers` times, in parallel where it can, and rethrows the first exception.
void run_workers(int workers, const std::function<void()>& work);

// Calls `run(task, state)` for each task in [0, tasks), in any order. Each thread has one State.
// Scheduling is dynamic, since ROIs and groups differ in cost by orders of magnitude.
template <typename State, typename Run>
void for_each_task(int64_t tasks, int threads, const Run& run) {
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    State state;
    for (int64_t task = next++; task < tasks; task = next++) run(task, state);
  };
  const auto workers = static_cast<int>(min(tasks, threads));
  if (workers <= 1) return work();
  run_workers(workers, work);
}

template <typename State, typename Run>
void for_each_task(int64_t tasks, const Run& run) {
  for_each_task<State>(tasks, tasks > 1 ? thread_count() : 1, run);
}

template <typename Run>
void for_each_task(int64_t tasks, const Run& run) {
  struct NoState {};
  for_each_task<NoState>(tasks, [&](int64_t task, NoState& /*state*/) { run(task); });
}

// Calls `run(span)` on runs of at most `grain` that cover [0, count), in any order.
template <typename Run>
void for_each_span(int count, int grain, const Run& run) {
  for_each_task(ceil_div(int64_t{count}, grain), [&](int64_t task) {
    const int begin = static_cast<int>(task) * grain;
    run(Span{begin, begin + min(grain, count - begin)});
  });
}

}  // namespace detection_ops::cpu
