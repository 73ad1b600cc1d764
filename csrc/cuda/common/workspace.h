// Several arrays of scratch memory in one allocation, as each costs the host time.
#pragma once

#include <array>

#include "cuda/common/context.h"

namespace detection_ops::cuda {

class Workspace {
 public:
  // `allocate` will set `pointer`, unless `count` is zero.
  template <typename T>
  void add(T*& pointer, int64_t count) {
    static_assert(alignof(T) <= kAlignment);
    if (count == 0) return;
    places_.at(count_++) = {static_cast<void*>(&pointer), bytes_};
    bytes_ += ceil_div(count * int64_t{sizeof(T)}, kAlignment) * kAlignment;
  }

  int64_t bytes() const { return bytes_; }

  // Returns the start of the first array.
  char* allocate(Context& context) const {
    char* memory = context.allocate<char>(bytes_);
    for (int i = 0; i < count_; ++i) {
      const char* array = memory + places_[i].offset;
      memcpy(places_[i].pointer, &array, sizeof(array));
    }
    return memory;
  }

 private:
  static constexpr int kAlignment = 16;

  struct Place {
    void* pointer;
    int64_t offset;
  };

  std::array<Place, 12> places_ = {};
  int count_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace detection_ops::cuda
