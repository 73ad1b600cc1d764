// Constants that change the CPU kernels' speed, and never their results.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// Channels whose sums stay in registers together, and the narrower step that takes the remainder.
constexpr int kWideChannels = 32;
constexpr int kNarrowChannels = 8;
// Channels pooled per pass over an ROI when channels-last maps are read in place.
constexpr int kInPlaceChannels = 256;
// Likewise for other maps, whose channels each bring in cache lines of their own.
constexpr int kPlanarChannels = 8;
// Staging a pixel costs about this fraction of reading or adding to it in place, without vectors.
constexpr double kStagingCost = 0.5;
// All channels of a map are staged at once where its ROIs' bins are this many times its size, and
// at least this many bytes.
constexpr int kWholeCopyFromRatio = 8;
constexpr int64_t kWholeCopyFromBytes = int64_t{16} << 20;
// Maps are staged only where ROIs reach, in runs of this many pixels.
constexpr int kCoverageCell = 16;
// The most bytes of one ROI's bins that are asked for ahead of their use.
constexpr int64_t kPrefetchUpTo = 128 << 10;
// Where ROIs can be shared out freely, a task takes one of this many parts of a thread's share of
// what is left, and at least this many output elements.
constexpr int kPartsOfShare = 4;
constexpr int64_t kOutputsPerTask = 4096;
// Bytes of a gradient that one task clears.
constexpr int64_t kClearedPerTask = 256 << 10;
// Waking threads pays from this many pixels times channels. The loops around a pixel cost about as
// much as kWideChannels more.
constexpr double kRoiThreadsFromWork = 1 << 18;
// ROIAlign blends a row of bins' columns once, into a line of at most this many values. It does so
// if the bins have this many taps for 100 columns or, in several NCHW channels, this many in all.
constexpr int64_t kLongestLine = 1 << 15;
constexpr int kLineFromUsePercent = 140;
constexpr int kPlanarRowsFromTaps = 48;

// Fewer scores than this are sorted by comparison, more by radix.
constexpr int kRadixSortFrom = 256;
// Candidates that NMS tests together against the boxes kept before them.
constexpr int kNmsPanel = 512;
// Candidates in one task of that test, and the kept boxes that it holds in L1 at a time.
constexpr int kNmsSlice = 32;
constexpr int kNmsKeptTile = 768;
// With fewer pairs to test than this, waking threads costs more than it saves.
constexpr int64_t kNmsThreadsFromPairs = int64_t{1} << 19;
constexpr int64_t kSoftNmsThreadsFromPairs = int64_t{1} << 15;
// A larger group spreads over the threads. Smaller ones take a thread each.
constexpr int kNmsLargeGroup = 4096;
// A group goes to a tree once this many boxes are kept, if this many more could be.
constexpr int kNmsTreeFromKept = 1536;
constexpr int kNmsTreeFromLeft = 8192;

// multiclass_nms sorts about this many candidates at first, then twice as many each time that it
// runs out.
constexpr int kFirstShortlist = 1024;
// Scores that are checked against the threshold together.
constexpr int kScoreRun = 2048;
// With fewer scores in the batch, waking threads costs more than it saves.
constexpr int64_t kThreadsFromScores = int64_t{1} << 15;

// A task of box_iou takes at most this many columns, which stay in L1, and about this many pairs.
constexpr int kIouColumns = 1024;
constexpr int kIouPairsPerTask = 1 << 16;
// A task of paste_masks writes about this many pixels.
constexpr int kPastePixelsPerTask = 1 << 19;
// A task decodes this many of an R-CNN's candidates.
constexpr int kBoxesPerTask = 4096;

// Allocations from this size up ask for huge pages.
constexpr int64_t kHugePagesFrom = int64_t{4} << 20;

}  // namespace detection_ops::cpu::tuning
