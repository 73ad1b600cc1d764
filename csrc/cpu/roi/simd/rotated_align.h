// Rotated ROIAlign by a list of taps: a sparse matrix, or its transpose, times the channels.
#pragma once

#include "cpu/roi/simd/channel_loops.h"
#include "cpu/roi/simd/kernels.h"

namespace detection_ops::cpu {
namespace {

// As with_static_depth, also for masks and colour images.
template <typename Visit>
OPS_INLINE void with_common_depths(int channels, bool adjacent, const Visit& visit) {
  if (channels == 1) return visit(1, false);
  if (channels == 3) return visit(3, false);
  with_static_depth(channels, adjacent, visit);
}

// Calls `visit(run, its first tap, first channel, pack)`.
template <typename T, typename Visit>
OPS_INLINE void for_each_run(TapList<T> list, int channels, bool adjacent, const Visit& visit) {
  with_common_depths(channels, adjacent, [&](int depth, bool vectors) OPS_INLINE_LAMBDA {
    const PixelTap<T>* taps = list.taps;
    for (int i = 0; i < list.run_count; ++i) {
      const BinRun run = list.runs[i];
      for_each_pack<T>(depth, vectors,
                       [&](int c, auto pack) OPS_INLINE_LAMBDA { visit(run, taps, c, pack); });
      taps += run.taps;
    }
  });
}

template <typename T>
void clear_bins(HwcView<T> bins, int height, int width, int channels) {
  with_common_depths(channels, bins.stride_c == 1, [&](int depth, bool adjacent) OPS_INLINE_LAMBDA {
    for (int i = 0; i < height; ++i) {
      for (int j = 0; j < width; ++j) {
        for_each_pack<T>(depth, adjacent, [&](int c, auto pack) OPS_INLINE_LAMBDA {
          using P = decltype(pack);
          T* bin = bins.at_channel(c).at(i, j);
          OPS_UNROLL
          for (int p = 0; p < P::kParts; ++p) {
            store(bin + P::offset(p, bins.stride_c), typename P::Part{});
          }
        });
      }
    }
  });
}

// A run is summed by itself and then added to its bin, which keeps large bins precise.
template <typename T>
void rotated_forward(HwcView<const T> map, TapList<T> list, int channels, HwcView<T> bins) {
  const auto pool = [&](BinRun run, const PixelTap<T>* taps, int c, auto pack) OPS_INLINE_LAMBDA {
    using P = decltype(pack);
    using V = typename P::Part;
    const HwcView<const T> from = map.at_channel(c);
    V sum[P::kParts] = {};
    for (const PixelTap<T>* tap = taps; tap != taps + run.taps; ++tap) {
      const T* pixel = from.at(tap->y, tap->x);
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) {
        sum[p] += tap->weight * load<V>(pixel + P::offset(p, map.stride_c));
      }
    }
    T* bin = bins.at_channel(c).at(run.row, run.column);
    OPS_UNROLL
    for (int p = 0; p < P::kParts; ++p) {
      T* to = bin + P::offset(p, bins.stride_c);
      store(to, load<V>(to) + sum[p]);
    }
  };
  for_each_run(list, channels, map.stride_c == 1 && bins.stride_c == 1, pool);
}

template <typename T>
void rotated_backward(HwcView<const T> bins, TapList<T> list, int channels, HwcView<T> map,
                      Span band) {
  const auto add = [&](BinRun run, const PixelTap<T>* taps, int c, auto pack) OPS_INLINE_LAMBDA {
    using P = decltype(pack);
    using V = typename P::Part;
    const HwcView<T> to = map.at_channel(c);
    const T* bin = bins.at_channel(c).at(run.row, run.column);
    V grad[P::kParts];
    OPS_UNROLL
    for (int p = 0; p < P::kParts; ++p) grad[p] = load<V>(bin + P::offset(p, bins.stride_c));
    for (const PixelTap<T>* tap = taps; tap != taps + run.taps; ++tap) {
      if (tap->y < band.begin || tap->y >= band.end) continue;
      T* pixel = to.at(tap->y, tap->x);
      // All loads go first, as in align_backward.
      V sum[P::kParts];
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) {
        sum[p] = load<V>(pixel + P::offset(p, map.stride_c)) + tap->weight * grad[p];
      }
      OPS_UNROLL
      for (int p = 0; p < P::kParts; ++p) store(pixel + P::offset(p, map.stride_c), sum[p]);
    }
  };
  for_each_run(list, channels, map.stride_c == 1 && bins.stride_c == 1, add);
}

}  // namespace
}  // namespace detection_ops::cpu
