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
    for_each_run(tensor, [&](const auto& part, int first, int count) {
      part.read(rows, count, Rows<W>{dense + first, channels});
    });
    return {dense, channels};
  }

  template <typename W>
  void write(const W* dense, void* tensor) const {
    for_each_run(tensor, [&](const auto& part, int first, int count) {
      part.write(Rows<const W>{dense + first, channels}, rows, count);
    });
  }

 private:
  // Calls `copy(part of the tensor, first channel, channels)`.
  template <typename Void, typename Copy>
  void for_each_run(Void* tensor, const Copy& copy) const {
    // The runs of a depthwise convolution make one transposed matrix.
    if (run == 1) return copy(Strided<Void>{tensor, dtype, offset, pitch, run_stride}, 0, channels);
    int64_t start = offset;
    for (int c = -skipped; c < channels; c += run, start += run_stride) {
      const int first = max(c, 0);
      copy(Strided<Void>{tensor, dtype, start + first - c, pitch, 1}, first,
           min(c + run, channels) - first);
    }
  }
};

}  // namespace detection_ops::cpu
