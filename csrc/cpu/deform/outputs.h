// Where a tile's outputs lie in a tensor, or their gradients in one like it.
#pragma once

#include "cpu/deform/simd/kernels.h"
#include "cpu/deform/strided.h"

namespace detection_ops::cpu {

// A matrix of outputs by channels. A convolution's groups cut it into runs of adjacent channels.
struct TileOutputs {
  DType dtype;
  int rows;
  int channels;
  int64_t offset;  // of the first run's channel 0
  int64_t pitch;
  int run;
  int skipped;  // channels of the first run, which are another slice's
  int64_t run_stride;

  // Whether the inner loops can work on the tensor itself.
  template <typename W>
  bool holds() const {
    return dtype == kDTypeOf<W> && skipped + channels <= run;
  }

  template <typename W>
  Rows<W> in(W* tensor) const {
    return {tensor + offset + skipped, pitch};
  }

  template <typename W>
  Rows<const W> read(const void* tensor, Scratch<W>& buffer) const {
    if (holds<W>()) return in(static_cast<const W*>(tensor));
    W* dense = buffer.reserve(int64_t{rows} * channels);
    for_each_part(tensor, [&](const auto& part, int64_t first, int height, int width) {
      part.read(height, width, dense + first);
    });
    return {dense, channels};
  }

  template <typename W>
  void write(const W* dense, void* tensor) const {
    for_each_part(tensor, [&](const auto& part, int64_t first, int height, int width) {
      part.write(dense + first, height, width);
    });
  }

 private:
  // Calls `copy(part of the tensor, its place in a dense matrix, rows, columns)`.
  template <typename Void, typename Copy>
  void for_each_part(Void* tensor, const Copy& copy) const {
    using Part = Strided<Void>;
    if (skipped + channels <= run) {
      return copy(Part{tensor, dtype, offset + skipped, pitch, 1}, 0, rows, channels);
    }
    if (run == 1) return copy(Part{tensor, dtype, offset, pitch, run_stride}, 0, rows, channels);
    const int head = (run - skipped) % run, runs = (channels - head) / run;
    const int tail = channels - head - runs * run;
    for (int64_t row = 0; row < rows; ++row) {
      Part part{tensor, dtype, offset + row * pitch + skipped, run_stride, 1};
      if (head > 0) {
        copy(part, row * channels, 1, head);
        part.offset += run_stride - skipped;
      }
      copy(part, row * channels + head, runs, run);
      part.offset += runs * run_stride;
      if (tail > 0) copy(part, (row + 1) * channels - tail, 1, tail);
    }
  }
};

}  // namespace detection_ops::cpu
