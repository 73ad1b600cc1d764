// The forward and backward passes of both deformable ops, a tile at a time.
//
// A pixel's gradient adds its taps in the order of the samples, whichever thread does it. So the
// bits do not depend on the threads.
#pragma once

#include "cpu/deform/simd/kernels.h"
#include "cpu/deform/tiling.h"

namespace detection_ops::cpu {

// An op's samples. W is the type to compute in.
template <typename W>
class SampleSource {
 public:
  virtual Tiling tiling() const = 0;
  // Fills in what an op gives of `samples`, which are as its last call on this thread left them.
  // `fresh` is set if that was for other points, or fewer rows.
  virtual void read(const SampleTile& tile, bool fresh, Samples<W>& samples) const = 0;
  virtual SampledMap map(int64_t slice) const = 0;

 protected:
  ~SampleSource() = default;
};

template <typename W>
class ForwardSink {
 public:
  // A tile's outputs, if they can be written in place. Otherwise null.
  virtual Rows<W> in_place(const SampleTile& tile) const = 0;
  virtual void write(const SampleTile& tile, const W* outputs) const = 0;

 protected:
  ~ForwardSink() = default;
};

}  // namespace detection_ops::cpu
