// Constants that change the CPU kernels' speed, and never their results.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// Channels whose sums stay in registers together, and the narrower step that takes the remainder.
constexpr int kWideChannels = 32;
constexpr int kNarrowChannels = 8;
// Channels pooled per pass over an ROI when channels-last maps are read in place.
constexpr int kInPlaceChannels = 1024;
// Likewise for other maps, whose channels each bring in cache lines of their own.
constexpr int kPlanarChannels = 8;
// Staging a pixel costs about this fraction of reading or adding to it in place, without vectors.
constexpr double kStagingCost = 0.5;
// All channels of a map are staged at once where its ROIs' bins are this many times its size, and
// at least this many bytes.
constexpr int kWholeCopyFromRatio = 8;
constexpr int64_t kWholeCopyFromBytes = int64_t{16} << 20;
// For ROIAlign, such a copy is in blocks of at most this many channels, for which an ROI's bins
// take about this many bytes.
constexpr int kWholeCopyChannels = 160;
constexpr int64_t kWholeCopyBinBytes = 128 << 10;
// Maps are staged only where ROIs reach, in cells of this many pixels. Gaps up to the second length
// cost less to copy than to skip.
constexpr int kCoverageCell = 16;
constexpr int kCoverageGap = 32;
// They are staged in bands of rows with at least this many pixels.
constexpr int kBandPixels = 2048;
// ROIs are taken from the top down where a task would read this many bytes of map.
constexpr int64_t kSweepFromBytes = int64_t{2} << 20;
// Taps are laid out once for all blocks of channels, if the bins are this many times their size.
// A task lays out those of this many ROIs.
constexpr int kSharedTapsFromRatio = 16;
constexpr int kSharedTapsPerTask = 64;
// One task takes all channels of a channels-last gradient, if that map has at most this share of
// one thread's ROIs.
constexpr double kWholeGradientUpToShare = 1.25;
// The most bytes of one ROI's bins that are asked for ahead of their use.
constexpr int64_t kPrefetchUpTo = 128 << 10;
// Where ROIs can be shared out freely, a task takes one of this many parts of a thread's share of
// what is left, and at least this many output elements.
constexpr int kPartsOfShare = 4;
constexpr int64_t kOutputsPerTask = 4096;
// Waking threads pays from this many pixels times channels. The loops around a pixel cost about as
// much as kWideChannels more.
constexpr double kRoiThreadsFromWork = 1 << 18;
// ROIAlign blends a row of bins' columns once, into a line of at most this many values. It does so
// if the bins have this many taps for 100 columns or, in several NCHW channels, this many in all.
constexpr int64_t kLongestLine = 1 << 16;
constexpr int kLineFromUsePercent = 90;
constexpr int kPlanarRowsFromTaps = 48;
// It keeps as many lines at once as fit in this many values, which stay in L1.
constexpr int kLinesTogether = 4096;
// ROIPool gives NaNs registers of their own if a pack has at most this many vectors.
constexpr int kNansApartUpToParts = 4;
// In its backward pass, the channels of a bin fill about this many pixels densely. Such a bin takes
// masked vectors, if they have at least this many lanes.
constexpr int kDenseBinUpToPixels = 16;
constexpr int kMaskedFromLanes = 8;

}  // namespace detection_ops::cpu::tuning
