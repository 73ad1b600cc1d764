// Scratch memory, and the cost of touching fresh memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "core/base.h"

namespace detection_ops::cpu {

// Page faults on a large fresh tensor cost more than filling it. This asks for 512 times fewer.
void prefer_huge_pages(void* data, int64_t bytes);

// Has the system supply those pages now, each to one thread: two threads that touch a fresh huge
// page together each clear one. Overwrites some of the bytes.
void touch_huge_pages(void* data, int64_t bytes);

constexpr int kCacheLine = 64;

// Starts to bring memory into the cache, so that its misses overlap with each other and with work.
OPS_INLINE void prefetch_line([[maybe_unused]] const void* data) {
#ifdef __GNUC__
  __builtin_prefetch(data, 0, 2);
  // Without this, GCC takes the callers for functions with no effect, and drops them.
  asm volatile("");  // NOLINT(portability-no-assembler)
#endif
}

OPS_INLINE void prefetch(const void* data, int64_t bytes) {
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kCacheLine);
  for (int64_t line = -skew; line < bytes; line += kCacheLine) {
    prefetch_line(static_cast<const char*>(data) + max(line, 0));
  }
}

// For `bytes > 0`. Comparing the memory with itself borrows the C library's vectors.
inline bool is_zeroed(const void* data, size_t bytes) {
  const char* first = static_cast<const char*>(data);
  return *first == 0 && std::memcmp(first, first + 1, bytes - 1) == 0;
}

// Uninitialised memory, aligned to a cache line, that grows on demand.
template <typename T>
class Scratch {
 public:
  // Earlier contents are lost if it grows.
  OPS_INLINE T* reserve(int64_t size) {
    if (size > capacity_) grow(size);
    return data_;
  }

 private:
  void grow(int64_t size) {
    size_t bytes = size * sizeof(T) + kCacheLine;
    memory_.reset();
    memory_.reset(new char[bytes]);
    void* start = memory_.get();
    data_ = static_cast<T*>(std::align(kCacheLine, size * sizeof(T), start, bytes));
    capacity_ = size;
    prefer_huge_pages(data_, size * int64_t{sizeof(T)});
  }

  std::unique_ptr<char[]> memory_;
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace detection_ops::cpu
