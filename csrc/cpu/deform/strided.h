// Copies between part of a tensor, whose type is known only at run time, and dense values of W.
#pragma once

#include "core/views.h"
#include "cpu/common/memory.h"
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
    Void* found = nullptr;
    visit_floating(dtype, [&](auto value) { found = first<decltype(value)>(); });
    return found;
  }

  // For adjacent columns.
  void prefetch(int rows, int columns) const {
    visit_floating(dtype, [&](auto value) {
      for (int r = 0; r < rows; ++r) {
        cpu::prefetch(first<decltype(value)>() + r * row_stride, columns * int64_t{sizeof(value)});
      }
    });
  }

  template <typename W>
  void read(int rows, int columns, W* to) const {
    visit_floating(dtype, [&](auto value) {
      using T = decltype(value);
      const T* from = first<T>();
      if constexpr (std::is_same_v<Wide<T>, W>) {
        const CopyKernels<T>& copies = simd_table<CopySimd>();
        return copies.pack({from, row_stride, column_stride}, rows, columns, to);
      }
      for (int r = 0; r < rows; ++r, to += columns) {
        for (int c = 0; c < columns; ++c) {
          to[c] = static_cast<W>(widen(from[r * row_stride + c * column_stride]));
        }
      }
    });
  }

  template <typename W>
  void write(const W* from, int rows, int columns) const {
    visit_floating(dtype, [&](auto value) {
      using T = decltype(value);
      T* to = first<T>();
      if constexpr (std::is_same_v<Wide<T>, W>) {
        const CopyKernels<T>& copies = simd_table<CopySimd>();
        if (row_stride == 1 || column_stride == 1) {
          return copies.unpack(from, rows, columns, {to, row_stride, column_stride});
        }
      }
      for (int r = 0; r < rows; ++r, from += columns) {
        for (int c = 0; c < columns; ++c) {
          to[r * row_stride + c * column_stride] = narrow<T>(static_cast<Wide<T>>(from[c]));
        }
      }
    });
  }
};

}  // namespace detection_ops::cpu
