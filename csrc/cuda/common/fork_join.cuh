// Fork-join parallelism among the blocks of one launch, for work whose amount only the device
// knows.
//
// The first block to arrive leads, and posts jobs. A job has a task for each block, but tasks are
// claimed by atomic tickets, the leader's too. So a block waits only for blocks that are running,
// and the leader does all the work if no other is ever resident. Everything is block-collective.
#pragma once

#include "cuda/common/warp.cuh"

namespace detection_ops::cuda {

// In global memory. It starts at zero.
template <typename Job>
struct JobQueue {
  int tickets;
  int posted;    // jobs, or kNoMoreJobs
  int finished;  // tasks
  Job job;       // the last one
};

template <typename Job>
class ForkJoin {
 public:
  __device__ __forceinline__ ForkJoin(JobQueue<Job>& queue, int blocks)
      : queue_(queue), blocks_(blocks), ticket_(blocks > 1 ? claim() : 0) {}

  // Before any other call.
  __device__ __forceinline__ bool leads() const { return ticket_ == 0; }

  // For the other blocks. Calls `work(job, task, tasks)` for their tasks, until `dismiss`.
  template <typename Work>
  __device__ __forceinline__ void serve(const Work& work) {
    while (true) {
      const int posted = wait(
          queue_.posted, [&](int jobs) { return jobs == kNoMoreJobs || ticket_ < jobs * blocks_; });
      if (posted == kNoMoreJobs) return;
      work(queue_.job, ticket_ % blocks_, blocks_);
      finish_task();
    }
  }

  // For the leader. The tasks see what it wrote before, and it then sees what they wrote.
  template <typename Work>
  __device__ __forceinline__ void run(const Job& job, bool forks, const Work& work) {
    forks &= blocks_ > 1;
    __syncthreads();
    if (!forks) {
      work(job, 0, 1);
      return __syncthreads();
    }
    ++jobs_;
    if (threadIdx.x == 0) {
      queue_.job = job;
      __threadfence();
      atomicExch(&queue_.posted, jobs_);
    }
    while (ticket_ < jobs_ * blocks_) {
      work(job, ticket_ % blocks_, blocks_);
      finish_task();
    }
    wait(queue_.finished, [&](int tasks) { return tasks == jobs_ * blocks_; });
  }

  __device__ __forceinline__ void dismiss() const {
    if (threadIdx.x == 0 && blocks_ > 1) atomicExch(&queue_.posted, kNoMoreJobs);
  }

 private:
  static constexpr int kNoMoreJobs = -1;

  // Gives all threads what the first computes, once all have come.
  template <typename Compute>
  __device__ __forceinline__ static int broadcast(const Compute& compute) {
    __shared__ int value;
    __syncthreads();
    if (threadIdx.x == 0) value = compute();
    __syncthreads();
    return value;
  }

  // A ticket may be for a job that is yet to come.
  __device__ __forceinline__ int claim() const {
    return broadcast([&] { return atomicAdd(&queue_.tickets, 1); });
  }

  __device__ __forceinline__ void finish_task() {
    ticket_ = broadcast([&] {
      __threadfence();
      atomicAdd(&queue_.finished, 1);
      return atomicAdd(&queue_.tickets, 1);
    });
  }

  template <typename Predicate>
  __device__ __forceinline__ static int wait(const volatile int& word, const Predicate& holds) {
    return broadcast([&] {
      int value = word;
      while (!holds(value)) value = word;
      __threadfence();
      return value;
    });
  }

  JobQueue<Job>& queue_;
  int blocks_;
  int ticket_;
  int jobs_ = 0;
};

}  // namespace detection_ops::cuda
