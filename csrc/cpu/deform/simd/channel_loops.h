// The loops with vectors across a pixel's channels.
#pragma once

#include "cpu/deform/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace detection_ops::cpu {
namespace {

// Channels whose sums stay in registers together.
constexpr int kWidestPack = 32;
// A dot product has this many partial sums on every path, and so the same bits.
constexpr int kDotSums = 8;

// Covers [c, channels) with calls of `visit(first channel, a Pack)`, widest first.
template <typename W, int kCount = kWidestPack, typename Visit>
OPS_INLINE void for_each_pack(int channels, const Visit& visit, int c = 0) {
  if constexpr (kCount == kWidestPack) {
    for (; c + kCount <= channels; c += kCount) visit(c, Pack<W, kCount>{});
    if (c == channels) return;
  } else if (c + kCount <= channels) {
    visit(c, Pack<W, kCount>{});
    c += kCount;
  }
  if constexpr (kCount > 1) for_each_pack<W, kCount / 2>(channels, visit, c);
}

// Calls `visit(channels)`, with a constant for attention's usual depth. Loops over packs then
// vanish.
template <typename Visit>
OPS_INLINE void with_static_depth(int channels, const Visit& visit) {
  channels == kWidestPack ? visit(kWidestPack) : visit(channels);
}

// `widen`, of kLanes adjacent values.
template <int kLanes, typename T>
OPS_INLINE Vector<Wide<T>, kLanes> load_wide(const T* from) {
  using V = Vector<Wide<T>, kLanes>;
  if constexpr (kLanes == 1) {
    return widen(*from);
  } else if constexpr (std::is_same_v<T, Wide<T>>) {
    return load<V>(from);
  } else {
    using Bits = Vector<uint32_t, kLanes>;
    using Ints = Vector<int32_t, kLanes>;
    const Bits bits = converted<Bits>(load<Vector<uint16_t, kLanes>>(from));
    if constexpr (std::is_same_v<T, BFloat16>) {
      return bit_cast<V>(bits << 16);
    } else {
      constexpr int kRebias = (127 - 15) << 23;
      const auto magnitude = bit_cast<Ints>(bits & 0x7fff);
      const Ints normal = (magnitude << 13) + kRebias + ((magnitude > 0x7bff) & kRebias);
      const auto subnormal = bit_cast<Ints>(converted<V>(magnitude) * 0x1p-24F);
      const auto unsigned_value = bit_cast<Bits>(magnitude > 0x03ff ? normal : subnormal);
      return bit_cast<V>(unsigned_value | (bits & 0x8000) << 16);
    }
  }
}

template <typename T, typename W>
OPS_INLINE const T* corner_of(const Samples<W>& s, int corner, int i) {
  return reinterpret_cast<const T*>(s.corner_data[corner][i]);
}

template <typename T>
OPS_INLINE void prefetch_channels(const T* first, int channels) {
  for (int c = 0; c < channels; c += kCacheLine / sizeof(T)) prefetch_line(first + c);
}

// For a sample that comes some way after sample `i`.
template <typename T, typename W>
OPS_INLINE void prefetch_corners(const Samples<W>& s, int i, int first_channel, int channels) {
  const int ahead = i + tuning::kPrefetchSamples;
  if (ahead >= s.count) return;
  OPS_UNROLL
  for (int k = 0; k < 4; ++k)
    prefetch_channels(corner_of<T>(s, k, ahead) + first_channel, channels);
}

template <typename T, typename W>
void gather_from(const Samples<W>& s, bool adds, Rows<W> outputs) {
  const int count = s.count;
  const auto gather = [&](int channels, int per_output) OPS_INLINE_LAMBDA {
    W* output = outputs.data;
    for (int first = 0; first < count; first += per_output, output += outputs.pitch) {
      for_each_pack<W>(channels, [&](int c, auto pack) OPS_INLINE_LAMBDA {
        using P = decltype(pack);
        using V = typename P::Part;
        V sums[P::kParts];
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) {
          sums[p] = adds ? load<V>(output + c + p * P::kLanes) : V{};
        }
        for (int i = first; i < first + per_output; ++i) {
          if constexpr (P::kParts * P::kLanes == kWidestPack)
            prefetch_corners<T>(s, i, c, kWidestPack);
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) {
            const auto term = [&](int k) OPS_INLINE_LAMBDA {
              const T* values = corner_of<T>(s, k, i) + c;
              return s.corner_weight[k][i] * load_wide<P::kLanes>(values + p * P::kLanes);
            };
            sums[p] += (term(0) + term(1)) + (term(2) + term(3));
          }
        }
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) store(output + c + p * P::kLanes, sums[p]);
      });
    }
  };
  if (s.per_output == 1) return gather(s.channels, 1);
  with_static_depth(s.channels,
                    [&](int channels) OPS_INLINE_LAMBDA { gather(channels, s.per_output); });
}

// Adds up each corner's partial sums x: with y[j] = x[j] + x[j + 4], as (y0 + y2) + (y1 + y3).
template <typename W, typename V, int kParts>
OPS_INLINE void reduce_corners(const V (&sums)[4][kParts], W* totals) {
  if constexpr (kParts <= 2) {
    using Quad = Vector<W, 4>;
    struct Halves {
      Quad low, high;
    };
    const auto fold = [&](int k) OPS_INLINE_LAMBDA {
      const auto halves = bit_cast<Halves>(sums[k]);
      return halves.low + halves.high;
    };
    const auto pair = [](const Quad& a, const Quad& b) OPS_INLINE_LAMBDA {
      return shuffled<0, 4, 1, 5>(a, b) + shuffled<2, 6, 3, 7>(a, b);
    };
    const Quad top = pair(fold(0), fold(1)), bottom = pair(fold(2), fold(3));
    store(totals, shuffled<0, 1, 4, 5>(top, bottom) + shuffled<2, 3, 6, 7>(top, bottom));
  } else {
    OPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      W x[kDotSums];
      memcpy(x, sums[k], sizeof(x));
      totals[k] = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
    }
  }
}

template <typename T, typename W>
void find_dots(Samples<W>& s, Rows<const W> grad_outputs) {
  using P = Pack<W, kDotSums>;
  using V = typename P::Part;
  const int count = s.count, per_output = s.per_output;
  with_static_depth(s.channels, [&](int channels) OPS_INLINE_LAMBDA {
    const int packed = channels / kDotSums * kDotSums;
    const W* grad = grad_outputs.data;
    for (int i = 0; i < count; grad += grad_outputs.pitch) {
      for (const int end = i + per_output; i < end; ++i) {
        if (channels >= kWidestPack) prefetch_corners<T>(s, i, 0, channels);
        V sums[4][P::kParts] = {};
        for (int c = 0; c < packed; c += kDotSums) {
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) {
            const V factor = load<V>(grad + c + p * P::kLanes);
            OPS_UNROLL
            for (int k = 0; k < 4; ++k) {
              sums[k][p] +=
                  factor * load_wide<P::kLanes>(corner_of<T>(s, k, i) + c + p * P::kLanes);
            }
          }
        }
        W totals[4];
        reduce_corners(sums, totals);
        for (int c = packed; c < channels; ++c) {
          OPS_UNROLL
          for (int k = 0; k < 4; ++k) totals[k] += grad[c] * widen(corner_of<T>(s, k, i)[c]);
        }
        memcpy(s.dots + 4 * i, totals, sizeof(totals));
      }
    }
  });
}

template <typename W>
void scatter(const Tap<W>* taps, int count, int depth, Rows<const W> grad_outputs,
             Rows<W> grad_map) {
  with_static_depth(depth, [&](int channels) OPS_INLINE_LAMBDA {
    for (int i = 0; i < count; ++i) {
      if (const int ahead = i + tuning::kPrefetchTaps; channels >= kWidestPack && ahead < count) {
        prefetch_channels(grad_map[taps[ahead].pixel], channels);
      }
      const Tap<W> tap = taps[i];
      const W* from = grad_outputs[tap.output];
      W* to = grad_map[tap.pixel];
      for_each_pack<W>(channels, [&](int first, auto pack) OPS_INLINE_LAMBDA {
        using P = decltype(pack);
        using V = typename P::Part;
        OPS_UNROLL
        for (int p = 0; p < P::kParts; ++p) {
          const int64_t c = int64_t{first} + p * P::kLanes;
          store(to + c, load<V>(to + c) + tap.weight * load<V>(from + c));
        }
      });
    }
  });
}

template <typename W>
void copy_short_rows(Rows<const W> from, int rows, int channels, Rows<W> to) {
  for_each_pack<W>(channels, [&](int first, auto pack) OPS_INLINE_LAMBDA {
    using P = decltype(pack);
    for (int r = 0; r < rows; ++r) {
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) {
        const int64_t c = int64_t{first} + p * P::kLanes;
        store(to[r] + c, load<typename P::Part>(from[r] + c));
      }
    }
  });
}

}  // namespace
}  // namespace detection_ops::cpu
