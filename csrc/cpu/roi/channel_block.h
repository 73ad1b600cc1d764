// Moves a block of channels between an [N, C, H, W] tensor and the inner loops.
#pragma once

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
  const View4d& maps;
  int n;
  Span channels;

  // Whether the inner loops can work on the tensor itself.
  static constexpr bool kUsableInPlace = std::is_same_v<T, Wide<T>>;

  // At most `depth` of its channels, from `first` on.
  ChannelBlock part(int first, int depth) const {
    return {maps, n, {first, first + min(depth, channels.end - first)}};
  }

  template <typename As>
  HwcView<As> in_place() const {
    return {maps.at<As>(n, channels.begin), maps.stride_y, maps.stride_x, maps.stride_c};
  }

  // The size and the view of a dense copy.
  int64_t size() const { return maps.area() * channels.size(); }

  template <typename As>
  HwcView<As> dense(As* copy, int row_mask = kAllRows) const {
    return {copy, int64_t{maps.width} * channels.size(), channels.size(), 1, row_mask};
  }

  // Fills in part of a dense copy, from row `y`. The columns may run on into later rows, if those
  // are contiguous.
  void pack_run(int y, Span columns, HwcView<Wide<T>> copy) const {
    copies().pack(matrix<const T>(y, columns.begin), columns.size(), channels.size(),
                  copy.at(y, columns.begin));
  }

  void pack(Wide<T>* copy) const {
    if (rows_contiguous(maps)) {
      return copies().pack(matrix<const T>(0, 0), maps.area(), channels.size(), copy);
    }
    for (int y = 0; y < maps.height; ++y) pack_run(y, {0, maps.width}, dense(copy));
  }

  bool worth_prefetching() const {
    const int64_t bytes = size() * int64_t{sizeof(T)};
    return bytes >= tuning::kMinPrefetchBytes && bytes <= tuning::kMaxPrefetchBytes;
  }

  // For the bins of one ROI, which lie far from those of the last. Only dense tensors gain.
  void prefetch() const {
    constexpr int64_t kSize = sizeof(T);
    if (maps.stride_c == maps.area())
      return cpu::prefetch(maps.at<T>(n, channels.begin), size() * kSize);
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
    for (int c = channels.begin; c < channels.end; c += together)
      visit(maps.at<T>(n, c, rows.begin), bytes);
  }

  void clear(Span rows) const {
    for_each_extent(rows, [](void* data, int64_t bytes) { std::memset(data, 0, bytes); });
  }

  // The tensor must be dense.
  void unpack(const Wide<T>* copy) const { unpack(copy, {0, maps.height}); }

  // From a copy of these rows alone.
  void unpack(const Wide<T>* copy, Span rows) const {
    copies().unpack(copy, int64_t{rows.size()} * maps.width, channels.size(),
                    matrix<T>(rows.begin, 0));
  }

 private:
  static const CopyKernels<T>& copies() { return simd_table<CopySimd>(); }

  template <typename As>
  Matrix<As> matrix(int y, int x) const {
    return {maps.at<As>(n, channels.begin, y, x), maps.stride_x, maps.stride_c};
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
