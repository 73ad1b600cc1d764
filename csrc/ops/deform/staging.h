// The dense NHWC tensors that the convolution computes on, and the way back from them.
#pragma once

#include "core/layout.h"
#include "cpu/common/memory.h"
#include "ops/deform/aten.h"

namespace detection_ops {

// The type in which values of `type` are summed.
inline ScalarType wide_type(ScalarType type) {
  return type == ScalarType::Double ? type : ScalarType::Float;
}

// The type of the matrix products' operands. Most CPUs multiply half matrices slowly.
inline ScalarType working_type(const Tensor& tensor) {
  return tensor.is_cuda() ? tensor.scalar_type() : wide_type(tensor.scalar_type());
}

inline Shape4d shape_of(const Tensor& maps) {
  const Sizes sizes = maps.sizes();
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

// For a fresh tensor that no twin will be the first to write.
inline Tensor on_huge_pages(Tensor tensor) {
  if (tensor.is_cpu()) {
    cpu::prefer_huge_pages(tensor.mutable_data_ptr(),
                           tensor.numel() * static_cast<int64_t>(tensor.element_size()));
  }
  return tensor;
}

inline Tensor allocate_maps(const Tensor& like, ScalarType type, const Shape4d& shape,
                            bool channels_last) {
  return on_huge_pages(allocate_4d(like, type, shape, channels_last));
}

// `maps` as dense NHWC of `type`: a view if it is that already, and else a copy.
template <typename Twin>
Tensor packed(const Tensor& maps, ScalarType type) {
  const Shape4d shape = shape_of(maps);
  const auto [n, c, h, w] = shape;
  const Shape4d strides = {h * w * c, 1, w * c, c};
  bool fits = maps.scalar_type() == type && aten::is_aligned(maps);
  for (int axis = 0; axis < 4; ++axis) {
    fits = fits && (shape[axis] == 1 || maps.stride(axis) == strides[axis]);
  }
  if (fits) return aten::view(maps, 0, shape, strides);

  Tensor copy = allocate_maps(maps, type, shape, true);
  if (type == working_type(maps)) {
    Twin::solve(PackMaps{view_4d(maps), dtype_of(maps).value_or(DType{}), copy.mutable_data_ptr()},
                maps);
  } else {
    aten::copy(maps, copy);
  }
  return copy;
}

// Rounds dense NHWC `sums` into `result`, which is dense in either layout.
template <typename Twin>
void unpack(const Tensor& sums, const Tensor& result) {
  if (sums.scalar_type() != wide_type(result.scalar_type())) return aten::copy(sums, result);
  Twin::solve(
      UnpackMaps{sums.const_data_ptr(), view_4d(result), dtype_of(result).value_or(DType{})}, sums);
}

// A sum of dense vectors, in the order that they come. PyTorch has no stable entry point that adds
// a product of half matrices to a float32 one, so a term is written beside the total, and those two
// rows are summed into a third:  [total, term, next]  <->  [next, term, total].
class RunningSum {
 public:
  RunningSum(const Tensor& like, ScalarType type, int64_t size, bool has_one_term)
      : rows_(allocate_dense(like, type, {has_one_term ? 1 : 3, size})), size_(size) {}

  // `write` fills the vector that it is given.
  template <typename Write>
  void add(const Write& write) {
    if (total_ < 0) {
      total_ = 0;
      return write(total());
    }
    write(row(1));
    const Tensor pair = aten::view(rows_, total_ == 0 ? 0 : size_, {2, size_}, {size_, 1});
    total_ = 2 - total_;
    aten::sum_rows(pair, total());
  }

  Tensor total() const { return row(total_); }

 private:
  Tensor row(int index) const { return aten::view(rows_, index * size_, {size_}, {int64_t{1}}); }

  Tensor rows_;
  int64_t size_;
  int total_ = -1;  // its row, once there is a term
};

}  // namespace detection_ops
