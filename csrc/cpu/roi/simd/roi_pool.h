// ROIPool of one ROI.
#pragma once

#include "core/roi/pool_grid.h"
#include "cpu/common/memory.h"
#include "cpu/roi/simd/channel_loops.h"
#include "cpu/roi/simd/kernels.h"

namespace detection_ops::cpu {
namespace {

// Indices are as wide as the values, so that one comparison selects both.
template <typename T>
using IndexAsWideAs = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;

// The maxima of one pack of channels over a bin that is not empty.
template <typename P, bool kWithArgmax, typename T>
OPS_INLINE void pool_bin(Pixels<const T> map, int map_width, Span rows, Span columns, T* bin,
                         int64_t bin_stride, int32_t* argmax) {
  using Index = IndexAsWideAs<T>;
  using Indices = Vector<Index, P::kLanes>;
  using V = typename P::Part;
  V best[P::kParts];
  Indices where[P::kParts];
  // Each pixel waits for the last one's maximum, which takes one step and not three if NaNs are
  // kept apart. That needs registers to spare.
  constexpr bool kNansApart =
      !kWithArgmax && P::kLanes > 1 && P::kParts <= tuning::kNansApartUpToParts;
  V last_nan[P::kParts] = {};
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) {
    best[p] = broadcast<V>(static_cast<T>(-HUGE_VAL));
    where[p] = broadcast<Indices>(Index{rows.begin * map_width + columns.begin});
  }
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      const T* pixel = map.at(y, x);
      const auto here = broadcast<Indices>(Index{y * map_width + x});
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) {
        const V value = load<V>(pixel + P::offset(p, map.stride_c));
        if constexpr (kWithArgmax) where[p] = replaces_maximum(value, best[p]) ? here : where[p];
        if constexpr (kNansApart) last_nan[p] = is_nan(value) ? value : last_nan[p];
        best[p] = kNansApart ? greater(best[p], value) : running_maximum(value, best[p]);
      }
    }
  }
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) {
    if constexpr (kNansApart) best[p] = is_nan(last_nan[p]) ? last_nan[p] : best[p];
    store(bin + P::offset(p, bin_stride), best[p]);
    if constexpr (kWithArgmax && P::kLanes == 1) {
      argmax[p] = static_cast<int32_t>(where[p]);
    } else if constexpr (kWithArgmax) {
      store(argmax + p * P::kLanes, converted<Vector<int32_t, P::kLanes>>(where[p]));
    }
  }
}

template <bool kWithArgmax, typename T>
OPS_INLINE void pool_bins(Pixels<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                          int channels, bool adjacent, Pixels<T> bins, Pixels<int32_t> argmax) {
  for (int i = 0; i < rows.bins; ++i) {
    for (int j = 0; j < columns.bins; ++j) {
      const Span ys = rows.pixels[i];
      const Span xs = columns.pixels[j];
      T* bin = bins.at(i, j);
      int32_t* where = kWithArgmax ? argmax.at(i, j) : nullptr;
      if (ys.empty() || xs.empty()) {
        for (int c = 0; c < channels; ++c) bin[c * bins.stride_c] = 0;
        for (int c = 0; kWithArgmax && c < channels; ++c) where[c] = kNoPixel;
        continue;
      }
      for_each_pack<T>(channels, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
        pool_bin<decltype(pack), kWithArgmax>(map.from_channel(c), map_width, ys, xs,
                                              bin + c * bins.stride_c, bins.stride_c,
                                              kWithArgmax ? where + c : nullptr);
      });
    }
  }
}

template <typename T>
void pool_forward(Pixels<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                  int channels, Pixels<T> bins, Pixels<int32_t> argmax) {
  const auto pool = [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    if (argmax.data)
      return pool_bins<true>(map, map_width, rows, columns, depth, adjacent, bins, argmax);
    pool_bins<false>(map, map_width, rows, columns, depth, adjacent, bins, argmax);
  };
  with_known_depth(channels, map.stride_c == 1 && bins.stride_c == 1, pool);
}

// Returns a bin's winners, and prefetches the next ROI's, since a block's lie a cache line here and
// there. Asking for all its bins at once would stall.
OPS_INLINE const int32_t* fetch(const Winners& winners, int i, int j, int channels) {
  const int32_t* pixels = winners.argmax.at(i, j);
  if (winners.to_next_roi != 0) {
    prefetch(pixels + winners.to_next_roi, channels * int64_t{sizeof(int32_t)});
  }
  return pixels;
}

// Adds each channel of `bin` to its pixel, if there is one.
template <typename T, typename Index>
OPS_INLINE void scatter(const T* bin, const Index* pixels, int64_t stride, int channels,
                        uint32_t map_area, Pixels<T> map) {
  for (int c = 0; c < channels; ++c) {
    const auto pixel = static_cast<uint32_t>(pixels[c * stride]);
    if (pixel < map_area) map.data[pixel * map.stride_x + c * map.stride_c] += bin[c];
  }
}

template <typename T>
void unpool_scalars(Pixels<const T> bins, Winners winners, int height, int width, int channels,
                    Pixels<T> map) {
  for (int i = 0; i < height; ++i) {
    for (int j = 0; j < width; ++j) {
      scatter(bins.at(i, j), fetch(winners, i, j, channels), winners.argmax.stride_c, channels,
              winners.map_area, map);
    }
  }
}

// Adds one pack of a bin's gradient to every pixel of the bin, masked to the channels that it won.
template <typename P, typename T>
OPS_INLINE void unpool_bin(const T* bin, const int32_t* argmax, Winners winners, Span rows,
                           Span columns, Pixels<T> map) {
  using Index = IndexAsWideAs<T>;
  using Indices = Vector<Index, P::kLanes>;
  using V = typename P::Part;
  V values[P::kParts];
  Indices where[P::kParts];
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) {
    values[p] = load<V>(bin + p * P::kLanes);
    where[p] = converted<Indices>(load<Vector<int32_t, P::kLanes>>(argmax + p * P::kLanes));
  }
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      T* pixel = map.at(y, x);
      const auto here = broadcast<Indices>(Index{y * winners.map_width + x});
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) {
        const auto won = where[p] == here;
        T* sums = pixel + p * P::kLanes;
        const V sum = load<V>(sums);
        store(sums, won ? sum + values[p] : sum);
        where[p] |= won;  // all ones, which is kNoPixel
      }
    }
  }
  // Every winner has now been met, unless the argmax is not from this ROI's forward pass.
  Indices together = where[0];
  OPS_UNROLL
  for (int p = 1; p < P::kParts; ++p) together &= where[p];
  if (!any_lane(together != kNoPixel)) return;
  Index strays[P::kParts * P::kLanes];
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) store(strays + p * P::kLanes, where[p]);
  scatter(bin, strays, 1, P::kParts * P::kLanes, winners.map_area, map);
}

template <typename T>
constexpr bool kMasksPay = Pack<T, tuning::kNarrowChannels>::kLanes >= tuning::kMaskedFromLanes;

template <typename T>
void unpool_vectors(Pixels<const T> bins, Winners winners, AxisSpans rows, AxisSpans columns,
                    int channels, Pixels<T> map) {
  with_known_depth(channels, true, [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    for (int i = 0; i < rows.bins; ++i) {
      for (int j = 0; j < columns.bins; ++j) {
        const T* bin = bins.at(i, j);
        const int32_t* argmax = fetch(winners, i, j, depth);
        for_each_pack<T>(depth, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
          using P = decltype(pack);
          if constexpr (P::kLanes == 1) {
            scatter(bin + c, argmax + c, 1, P::kParts, winners.map_area, map.from_channel(c));
          } else {
            unpool_bin<P>(bin + c, argmax + c, winners, rows.pixels[i], columns.pixels[j],
                          map.from_channel(c));
          }
        });
      }
    }
  });
}

}  // namespace
}  // namespace detection_ops::cpu
