// ROIPool of one ROI.
#pragma once

#include "core/roi/pool_grid.h"
#include "cpu/roi/simd/channel_loops.h"
#include "cpu/roi/simd/kernels.h"
#include "cpu/roi/unpool.h"

namespace detection_ops::cpu {
namespace {

// Indices are as wide as the values, so that one comparison selects both.
template <typename T>
using IndexAsWideAs = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;

// The maxima of one pack of channels over a bin that is not empty.
template <typename P, bool kWithArgmax, typename T>
OPS_INLINE void pool_bin(HwcView<const T> map, int map_width, Span rows, Span columns, T* bin,
                         int64_t bin_stride, int32_t* argmax) {
  using Index = IndexAsWideAs<T>;
  using Indices = Vector<Index, P::kLanes>;
  using V = typename P::Part;
  V best[P::kParts];
  Indices where[P::kParts];
  // The running maximum is a dependency chain, of one instruction a pixel and not three if NaNs are
  // tracked apart. That needs registers to spare.
  constexpr bool kTracksNans =
      !kWithArgmax && P::kLanes > 1 && P::kParts <= tuning::kNanTrackingMaxParts;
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
        if constexpr (kTracksNans) last_nan[p] = is_nan(value) ? value : last_nan[p];
        best[p] = kTracksNans ? max(best[p], value) : running_maximum(value, best[p]);
      }
    }
  }
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) {
    if constexpr (kTracksNans) best[p] = is_nan(last_nan[p]) ? last_nan[p] : best[p];
    store(bin + P::offset(p, bin_stride), best[p]);
    if constexpr (kWithArgmax && P::kLanes == 1) {
      argmax[p] = static_cast<int32_t>(where[p]);
    } else if constexpr (kWithArgmax) {
      store(argmax + p * P::kLanes, converted<Vector<int32_t, P::kLanes>>(where[p]));
    }
  }
}

template <bool kWithArgmax, typename T>
OPS_INLINE void pool_bins(HwcView<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                          int channels, bool adjacent, HwcView<T> bins, HwcView<int32_t> argmax) {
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
        pool_bin<decltype(pack), kWithArgmax>(map.at_channel(c), map_width, ys, xs,
                                              bin + c * bins.stride_c, bins.stride_c,
                                              kWithArgmax ? where + c : nullptr);
      });
    }
  }
}

template <typename T>
void pool_forward(HwcView<const T> map, int map_width, AxisSpans rows, AxisSpans columns,
                  int channels, HwcView<T> bins, HwcView<int32_t> argmax) {
  const auto pool = [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    if (argmax.data)
      return pool_bins<true>(map, map_width, rows, columns, depth, adjacent, bins, argmax);
    pool_bins<false>(map, map_width, rows, columns, depth, adjacent, bins, argmax);
  };
  with_static_depth(channels, map.stride_c == 1 && bins.stride_c == 1, pool);
}

template <typename T>
void unpool_block(HwcView<const T> bins, ArgmaxView argmax_view, int height, int width,
                  int channels, HwcView<T> map) {
  const auto add = [&](int depth) OPS_INLINE_LAMBDA {
    unpool_scalar(bins, argmax_view, height, width, depth, map);
  };
  bins.stride_c = 1;
  // A staged block gets a loop of its own, in which these are constants.
  const bool staged = argmax_view.argmax.stride_c == 1 && map.stride_c == 1 &&
                      map.stride_x == tuning::kWideChannels && channels == tuning::kWideChannels;
  staged ? add(tuning::kWideChannels) : add(channels);
}

// Adds one pack of a bin's gradient to every pixel of the bin, masked to the channels whose argmax
// it is.
template <typename P, typename T>
OPS_INLINE void unpool_bin(const T* bin, const int32_t* argmax, ArgmaxView argmax_view, Span rows,
                           Span columns, HwcView<T> map) {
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
      const auto here = broadcast<Indices>(Index{y * argmax_view.map_width + x});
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
  // Every argmax has now matched, unless it is in another band or not from this ROI's forward pass.
  Indices together = where[0];
  OPS_UNROLL
  for (int p = 1; p < P::kParts; ++p) together &= where[p];
  if (!any_lane(together != kNoPixel)) return;
  Index unmatched[P::kParts * P::kLanes];
  OPS_UNROLL
  for (int p = 0; p < P::kParts; ++p) store(unmatched + p * P::kLanes, where[p]);
  scatter(bin, 1, unmatched, 1, P::kParts * P::kLanes, argmax_view, map);
}

template <typename T>
constexpr bool kHasMaskedScatter =
    Pack<T, tuning::kNarrowChannels>::kLanes >= tuning::kMaskedMinLanes;

template <typename T>
void unpool_masked(HwcView<const T> bins, ArgmaxView argmax_view, AxisSpans rows, AxisSpans columns,
                   int channels, HwcView<T> map) {
  with_static_depth(channels, true, [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    for (int i = 0; i < rows.bins; ++i) {
      const Span ys = {max(rows.pixels[i].begin, argmax_view.band.begin),
                       min(rows.pixels[i].end, argmax_view.band.end)};
      for (int j = 0; j < columns.bins; ++j) {
        const T* bin = bins.at(i, j);
        const int32_t* argmax = fetch(argmax_view, i, j, depth);
        for_each_pack<T>(depth, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
          using P = decltype(pack);
          if constexpr (P::kLanes == 1) {
            scatter(bin + c, 1, argmax + c, 1, P::kParts, argmax_view, map.at_channel(c));
          } else {
            unpool_bin<P>(bin + c, argmax + c, argmax_view, ys, columns.pixels[j],
                          map.at_channel(c));
          }
        });
      }
    }
  });
}

}  // namespace
}  // namespace detection_ops::cpu
