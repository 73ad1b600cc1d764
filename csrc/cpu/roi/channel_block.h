// Moves a block of channels between an [N, C, H, W] tensor and the inner loops.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/common/memory.h"
#include "cpu/common/threads.h"
#include "cpu/roi/simd/kernels.h"
#include "cpu/roi/tuning.h"
#include "cpu/simd/copy.h"

namespace detection_ops::cpu {

// Whether a map's rows can be flattened into one.
inline bool rows_contiguous(const View4d& maps) {
  return maps.stride_y == maps.width * maps.stride_x;
}

// Whether each map is dense, in NHWC.
inline bool is_channels_last(const View4d& maps) {
  return maps.stride_c == 1 && maps.stride_x == maps.channels && rows_contiguous(maps);
}

// The channels `channels` of map `n`.
template <typename T>
struct ChannelBlock {
  using W = Wide<T>;

  const View4d& maps;
  int n;
  Span channels;

  // Whether the inner loops can work on the tensor itself.
  static constexpr bool kUsableInPlace = std::is_same_v<T, W>;

  // At most `depth` of its channels, from `first` on.
  ChannelBlock part(int first, int depth) const {
    return {maps, n, {first, first + min(depth, channels.end - first)}};
  }

  template <typename As>
  HwcView<As> in_place() const {
    return {maps.at<As>(n, channels.begin), maps.stride_y, maps.stride_x, maps.stride_c};
  }

  // The size and the view of a dense copy, of all rows or of `row_mask + 1`. It is NHWC, unless the
  // tensor is not and has too few channels here for vectors to repay a transposition.
  int64_t size(int row_mask = kAllRows) const { return copy_area(row_mask) * channels.size(); }

  template <typename As>
  HwcView<As> dense(As* copy, int row_mask = kAllRows) const {
    if (copies_planes()) return {copy, maps.width, 1, copy_area(row_mask), row_mask};
    return {copy, int64_t{maps.width} * channels.size(), channels.size(), 1, row_mask};
  }

  // Fills in part of a dense copy: `count` pixels from (y, x). They may run on into later rows, if
  // those are contiguous.
  void pack_run(int y, int x, int64_t count, const HwcView<W>& copy) const {
    for_each_matrix(y, x, copy, [&](Matrix<T> from, int depth, W* to) {
      copies().pack({from.data, from.position_stride, from.channel_stride}, count, depth, to);
    });
  }

  // Writes some rows from a dense copy. The tensor must be dense.
  void unpack_rows(Span rows, const HwcView<W>& copy) const {
    for_each_matrix(rows.begin, 0, copy, [&](Matrix<T> to, int depth, const W* from) {
      copies().unpack(from, int64_t{rows.size()} * maps.width, depth, to);
    });
  }

  // Likewise onto zeros, skipping the runs of pixels that are zero in the copy too.
  void unpack_sparse_rows(Span rows, const HwcView<W>& copy) const {
    const int64_t pixels = int64_t{rows.size()} * maps.width;
    for_each_matrix(rows.begin, 0, copy, [&](Matrix<T> to, int depth, const W* from) {
      for (int64_t first = 0; first < pixels; first += tuning::kSparseRunPixels) {
        const int64_t count = min(pixels - first, tuning::kSparseRunPixels);
        const W* run = from + first * depth;
        if (is_zeroed(run, count * depth * sizeof(W))) continue;
        copies().unpack(
            run, count, depth,
            {to.data + first * to.position_stride, to.position_stride, to.channel_stride});
      }
    });
  }

  // Whether a plain loop should make the copy: it is small, and in the tensor's own order.
  bool copies_inline() const {
    const bool planes = maps.stride_c == maps.area() && maps.stride_x == 1 && rows_contiguous(maps);
    return size() <= tuning::kMaxInlineCopy &&
           ((planes && (copies_planes() || maps.area() == 1)) || is_one_nhwc_run());
  }

  // These two move all of an ROI's bins.
  void pack(W* copy) const {
    if (rows_contiguous(maps)) return pack_run(0, 0, maps.area(), dense(copy));
    for (int y = 0; y < maps.height; ++y) pack_run(y, 0, maps.width, dense(copy));
  }

  void unpack(W* copy) const {
    if (!copies_inline()) return unpack_rows({0, maps.height}, dense(copy));
    std::transform(copy, copy + size(), in_place<T>().data, [](W sum) { return narrow<T>(sum); });
  }

  bool worth_prefetching() const {
    const int64_t bytes = size() * int64_t{sizeof(T)};
    return bytes >= tuning::kMinPrefetchBytes && bytes <= tuning::kMaxPrefetchBytes;
  }

  // For the bins of one ROI, which lie far from those of the last. Only dense tensors gain.
  void prefetch() const {
    constexpr int64_t kSize = sizeof(T);
    if (maps.stride_c == maps.area() || is_one_nhwc_run()) {
      return cpu::prefetch(maps.at<T>(n, channels.begin), size() * kSize);
    }
    for (int y = 0; maps.stride_c == 1 && y < maps.height; ++y) {
      for (int x = 0; x < maps.width; ++x) {
        cpu::prefetch(maps.at<T>(n, channels.begin, y, x), channels.size() * kSize);
      }
    }
  }

  // Calls `visit(data, bytes)` for the memory of some rows. The tensor must be dense, and if it is
  // NHWC then these are all its channels.
  template <typename Visit>
  void for_each_extent(Span rows, const Visit& visit) const {
    const int together = rows.size() == maps.height || maps.stride_c == 1 ? channels.size() : 1;
    const int64_t bytes = int64_t{rows.size()} * maps.width * together * int64_t{sizeof(T)};
    for (int c = channels.begin; c < channels.end; c += together) {
      visit(maps.at<T>(n, c, rows.begin), bytes);
    }
  }

  void clear(Span rows) const {
    for_each_extent(rows, [](void* data, int64_t bytes) { std::memset(data, 0, bytes); });
  }

 private:
  static const CopyKernels<T>& copies() { return simd_table<CopySimd>(); }

  bool copies_planes() const {
    return channels.size() < tuning::kNarrowChannels && maps.stride_c != 1;
  }

  bool is_one_nhwc_run() const {
    return is_channels_last(maps) && channels.size() == maps.channels;
  }

  int64_t copy_area(int row_mask) const {
    return row_mask == kAllRows ? maps.area() : int64_t{row_mask + 1} * maps.width;
  }

  // Calls `visit(pixels from (y, x) on, channels, their place in the copy)`.
  template <typename Visit>
  void for_each_matrix(int y, int x, const HwcView<W>& copy, const Visit& visit) const {
    const int depth = copies_planes() ? 1 : channels.size();
    for (int c = 0; c < channels.size(); c += depth) {
      visit({maps.at<T>(n, channels.begin + c, y, x), maps.stride_x, maps.stride_c}, depth,
            copy.at_channel(c).at(y, x));
    }
  }
};

// Whether the tensor itself is NHWC in the type to compute in.
template <typename T>
bool has_vectors(const View4d& maps) {
  return ChannelBlock<T>::kUsableInPlace && maps.stride_c == 1;
}

// Channels in one task that works on a dense copy: narrower if threads would otherwise sit idle.
inline int channels_per_copy(int64_t planes, int channels) {
  const bool plenty = planes * ceil_div(channels, tuning::kWideChannels) >= thread_count();
  return plenty ? tuning::kWideChannels : tuning::kNarrowChannels;
}

// The threads that this much work is worth: a sum of `pixel_work`.
inline int threads_for(double work) {
  return work < tuning::kParallelMinWork ? 1 : thread_count();
}

inline double pixel_work(double pixels, int channels) {
  return pixels * (static_cast<double>(channels) + tuning::kWideChannels);
}

}  // namespace detection_ops::cpu
