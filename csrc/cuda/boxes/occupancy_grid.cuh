// A bitmap of the cells that some boxes cover, in shared memory. One thread can test a box on it.
#pragma once

#include "core/boxes/overlap.h"
#include "cuda/common/block.cuh"

namespace detection_ops::cuda {

// It spans `scene`, and what lies outside falls in the edge cells. The mapping to cells is
// monotonic under rounding, so the test is conservative whatever the scene.
template <typename T>
class OccupancyGrid {
 public:
  static constexpr int kCells = 128;  // along each axis
  static constexpr int kWordsPerRow = kCells / 32;
  static constexpr int kWords = kCells * kWordsPerRow;

  // `words` must be zeroed before the first `try_mark`.
  __device__ __forceinline__ OccupancyGrid(unsigned* words, const Box<T>& scene)
      : words_(words), x_(scene.x1, scene.x2), y_(scene.y1, scene.y2) {}

  // False for a tall box: such boxes would fill the grid, at an atomic for each row.
  __device__ __forceinline__ bool try_mark(const Box<T>& box) const {
    const Span rows = y_.cells(box.y1, box.y2);
    if (rows.size() > kCells / 8) return false;
    const Span columns = x_.cells(box.x1, box.x2);
    for (int x = columns.begin; x < columns.end; x = (x | 31) + 1) {
      const unsigned run = run_from(x, columns.end);
      for (int y = rows.begin; y < rows.end; ++y) atomicOr(&word_at(y, x), run);
    }
    return true;
  }

  // False only if no marked box passes `overlaps_inner`. A large box is not worth testing.
  __device__ __forceinline__ bool may_overlap(const Box<T>& inner) const {
    const Span rows = y_.cells(inner.y1, inner.y2);
    const Span columns = x_.cells(inner.x1, inner.x2);
    if (max(rows.size(), columns.size()) > 2) return true;
    const auto marked = [&](int y, int x) { return word_at(y, x) >> x % 32 & 1; };
    return (marked(rows.begin, columns.begin) | marked(rows.begin, columns.end - 1) |
            marked(rows.end - 1, columns.begin) | marked(rows.end - 1, columns.end - 1)) != 0;
  }

 private:
  class Axis {
   public:
    __device__ __forceinline__ Axis(T low, T high)
        : origin_(low), scale_(kCells / max(high - low, 0)) {}

    // If the edges cross, whatever overlaps the box holds both, so one cell will do.
    __device__ __forceinline__ Span cells(T low, T high) const {
      return {cell(low), cell(max(low, high)) + 1};
    }

   private:
    // fmax takes the NaN of an empty or infinite scene to the first cell.
    __device__ __forceinline__ int cell(T position) const {
      return static_cast<int>(fmin(fmax((position - origin_) * scale_, T{0}), T{kCells - 1}));
    }

    T origin_;
    T scale_;
  };

  __device__ __forceinline__ unsigned& word_at(int y, int x) const {
    return words_[y * kWordsPerRow + x / 32];
  }

  unsigned* words_;
  Axis x_;
  Axis y_;
};

}  // namespace detection_ops::cuda
