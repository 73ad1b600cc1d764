// The inner loops of both deformable ops, as a table of functions (see cpu/simd/dispatch.h).
#pragma once

#include "core/dtype.h"
#include "cpu/common/memory.h"
#include "cpu/deform/tuning.h"
#include "cpu/simd/dispatch.h"

namespace detection_ops::cpu {

// Channels-last pixels, to sample. Those of a pyramid are numbered through all its levels.
struct SampledMap {
  const void* data;
  DType dtype;
  int64_t pixel_stride;
  int64_t row_gap;  // what a row's stride has beyond its pixels'. 0 for a pyramid
};

// Rows of adjacent channels, `pitch` apart.
template <typename W>
struct Rows {
  W* data;
  int64_t pitch;

  OPS_INLINE W* operator[](int64_t row) const { return data + row * pitch; }
};

// One corner of a sample: `weight` times the gradient of an output goes to a pixel.
template <typename W>
struct Tap {
  int pixel;
  int output;
  W weight;
};

// A tile's samples, as a structure of arrays: the geometry has vectors across samples.
template <typename W>
struct alignas(kCacheLine) Samples {
  static constexpr int kMax = tuning::kTileSamples;
  static constexpr int kMaxTaps = 4 * kMax;

  // The op gives these.
  W coordinates[2 * kMax];  // (x, y) locations if `normalized`, and else (dy, dx) offsets
  W weight[kMax];
  int origin_y[kMax], origin_x[kMax];                // of the offsets
  int first_pixel[kMax], height[kMax], width[kMax];  // of the sample's level

  // `locate` finds these. A corner outside the map has the pixel -1, and reads `zeros`.
  int low_y[kMax], low_x[kMax];
  W fraction_y[kMax], fraction_x[kMax];
  int corner_pixel[4][kMax];
  W corner_weight[4][kMax];
  const char* corner_data[4][kMax];

  // `differentiate` finds these.
  W dots[4 * kMax];  // of each corner with its output's gradient
  W grad_coordinates[2 * kMax];
  W grad_weight[kMax];

  int count;
  int per_output;  // so many samples in a row add up to one output
  int channels;
  bool normalized;
  DType map_dtype;
  const char* zeros;  // `channels` of them, of any type
};

// W is float or double.
template <typename W>
struct DeformKernels {
  void (*locate)(Samples<W>& samples, const SampledMap& map);
  // Writes the outputs, or adds to them.
  void (*gather)(const Samples<W>& samples, bool adds, Rows<W> outputs);
  void (*differentiate)(Samples<W>& samples, Rows<const W> grad_outputs);
  // Lists the corners inside the map, in order, and returns their count.
  int (*list_taps)(const Samples<W>& samples, Tap<W>* taps);
  void (*scatter)(const Tap<W>* taps, int count, int channels, Rows<const W> grad_outputs,
                  Rows<W> grad_map);
  // For short rows, where a call of memcpy for each would cost more than the copy.
  void (*copy_rows)(Rows<const W> from, int rows, int channels, Rows<W> to);
};

struct DeformSimd : DeformKernels<float>, DeformKernels<double> {};

}  // namespace detection_ops::cpu
