// Kernel variants: the choices that host code makes between kernels with the same results, to
// rounding. Tests force each on and off, and check which ran. The benchmark times each against its
// absence.
//
// Host code only, and never in a `*.simd.cpp`, where its initialiser could run AVX on any CPU.
#pragma once

#include <atomic>
#include <cstdint>

namespace detection_ops {

class Variant {
 public:
  enum class Mode : uint8_t { kAuto, kOff, kOn };

  // For static objects, which it links into a list. Names are "<device>.<op>.<variant>".
  explicit Variant(const char* name) noexcept : name_(name), next_(first_) { first_ = this; }

  // Whether to run it, given what the heuristic prefers. Call this only where both ways are
  // correct.
  bool choose(bool preferred) { return record(wanted(preferred)); }

  // The two halves of `choose`, for a decision that has steps between them.
  bool wanted(bool preferred) const {
    const Mode mode = mode_.load(std::memory_order_relaxed);
    return mode == Mode::kAuto ? preferred : mode == Mode::kOn;
  }

  bool record(bool runs) {
    // Read first, so that threads go on sharing the cache line.
    if (runs && !ran_.load(std::memory_order_relaxed)) ran_.store(true, std::memory_order_relaxed);
    return runs;
  }

  const char* name() const { return name_; }
  void set_mode(Mode mode) { mode_ = mode; }
  // Whether it has run since the last call.
  bool take_record() { return ran_.exchange(false); }

  template <typename Visit>
  static void for_each(const Visit& visit) {
    for (Variant* variant = first_; variant != nullptr; variant = variant->next_) visit(*variant);
  }

 private:
  static inline Variant* first_ = nullptr;

  const char* name_;
  Variant* next_;
  std::atomic<Mode> mode_{Mode::kAuto};
  std::atomic<bool> ran_{false};
};

}  // namespace detection_ops
