// Copies between part of a tensor, whose type is known only at run time, and rows of W.
#pragma once

#include "cpu/deform/simd/kernels.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {

template <typename W>
constexpr DType kDTypeOf = std::is_same_v<W, double> ? DType::kFloat64 : DType::kFloat32;

// A matrix within a tensor of any floating type. `Void` is `void` or `const void`.
template <typename Void>
struct Strided {
  template <typename T>
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  Void* tensor;
  DType dtype;
  int64_t offset;
  int64_t row_stride;
  int64_t column_stride;

  template <typename T>
  Element<T>* first() const {
    return static_cast<Element<T>*>(tensor) + offset;
  }

  Void* address() const {
    return static_cast<Element<char>*>(tensor) + offset * floating_size(dtype);
  }

  template <typename W>
  void read(int rows, int columns, Rows<W> to) const {
    visit_floating(dtype, [&](auto value) {
      using T = decltype(value);
      const T* from = first<T>();
      if constexpr (std::is_same_v<T, W>) {
        const DeformKernels<W>& kernels = simd_table<DeformSimd>();
        if (column_stride == 1) return kernels.copy_rows({from, row_stride}, rows, columns, to);
      }
      if constexpr (std::is_same_v<Wide<T>, W>) {
        const CopyKernels<T>& copies = simd_table<CopySimd>();
        if (to.pitch == columns) {
          return copies.pack({from, row_stride, column_stride}, rows, columns, to.data);
        }
      }
      for (int r = 0; r < rows; ++r) {
        for (int c = 0; c < columns; ++c) {
          to[r][c] = static_cast<W>(widen(from[r * row_stride + c * column_stride]));
        }
      }
    });
  }

  template <typename W>
  void read(int rows, int columns, W* dense) const {
    read(rows, columns, Rows<W>{dense, columns});
  }

  template <typename W>
  void write(Rows<const W> from, int rows, int columns) const {
    visit_floating(dtype, [&](auto value) {
      using T = decltype(value);
      T* to = first<T>();
      if constexpr (std::is_same_v<T, W>) {
        const DeformKernels<W>& kernels = simd_table<DeformSimd>();
        if (column_stride == 1) return kernels.copy_rows(from, rows, columns, {to, row_stride});
      }
      if constexpr (std::is_same_v<Wide<T>, W>) {
        const CopyKernels<T>& copies = simd_table<CopySimd>();
        if (from.pitch == columns && (row_stride == 1 || column_stride == 1)) {
          return copies.unpack(from.data, rows, columns, {to, row_stride, column_stride});
        }
      }
      for (int r = 0; r < rows; ++r) {
        for (int c = 0; c < columns; ++c) {
          to[r * row_stride + c * column_stride] = narrow<T>(static_cast<Wide<T>>(from[r][c]));
        }
      }
    });
  }

  template <typename W>
  void write(const W* dense, int rows, int columns) const {
    write(Rows<const W>{dense, columns}, rows, columns);
  }
};

}  // namespace detection_ops::cpu
