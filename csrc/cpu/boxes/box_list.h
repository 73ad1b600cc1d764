// A growing list of boxes, in the AoSoA blocks that the SIMD kernels read.
#pragma once

#include <vector>

#include "cpu/boxes/simd/kernels.h"

namespace detection_ops::cpu {

// The last block is padded with empty boxes.
template <typename Geometry>
class BoxList {
 public:
  using Shape = typename Geometry::Shape;
  using Block = BoxBlock<Geometry>;

  int size() const { return size_; }
  const Block* blocks() const { return blocks_.data(); }

  void clear() {
    blocks_.clear();
    size_ = 0;
  }

  // For a sanitised box.
  void add(const Geometry& overlap, const Shape& box) {
    if (size_ % kBlockSize == 0) {
      blocks_.emplace_back();
      for (int lane = 0; lane < kBlockSize; ++lane) erase(size_ + lane);
    }
    put(size_++, box, overlap.area(box));
  }

  // Becomes `box_at(0)` to `box_at(count - 1)`, which are sanitised.
  template <typename BoxAt>
  OPS_INLINE void assign(const Geometry& overlap, int count, const BoxAt& box_at) {
    blocks_.resize(ceil_div(count, kBlockSize));
    size_ = count;
    for (int place = 0; place < count; ++place) {
      const Shape box = box_at(place);
      put(place, box, overlap.area(box));
    }
    for (int place = count; place % kBlockSize != 0; ++place) erase(place);
  }

  // Leaves an empty box in its place.
  void erase(int place) { put(place, Geometry::empty_box(), 1); }

  Shape operator[](unsigned place) const {
    return blocks_[place / kBlockSize].get(place % kBlockSize);
  }

  // The first of these that would suppress `box`, or -1. It tests at least those in `range`.
  // Without kExact, it gives only the start of that box's block, which is quicker.
  template <bool kExact = false>
  int find_suppressor(const Geometry& overlap, const Shape& box, Span range) const {
    const Block* found = kernels_->find_overlap(overlap, box, blocks() + range.begin / kBlockSize,
                                                blocks() + ceil_div(range.end, kBlockSize));
    if (found == nullptr) return -1;
    const auto block = static_cast<int>(found - blocks());
    if (!kExact) return block * kBlockSize;
    int places[kBlockSize];
    kernels_->intersect_boxes(overlap, box, blocks(), &block, 1, places);
    return places[0];
  }

 private:
  OPS_INLINE void put(unsigned place, const Shape& box, typename Geometry::Scalar area) {
    blocks_[place / kBlockSize].put(place % kBlockSize, box, area);
  }

  const BoxKernels<Geometry>* kernels_ = &simd_table<BoxSimd>();
  std::vector<Block> blocks_;
  int size_ = 0;
};

}  // namespace detection_ops::cpu
