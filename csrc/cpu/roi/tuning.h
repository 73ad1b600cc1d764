// Constants that change the speed of the ROI ops on the CPU, and never their results.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// Both passes

// Channels whose sums stay in registers together, and the narrower step that takes the remainder.
constexpr int kWideChannels = 32;
constexpr int kNarrowChannels = 8;
// Staging a pixel costs about this fraction of reading or adding to it in place, without vectors.
constexpr double kStagingCost = 0.5;
// A map's plan rests on this many of its ROIs.
constexpr int kPlanSamples = 32;
// A task decodes or bins this many ROIs. It bins as few as the second, to keep the threads busy.
constexpr int kRoisPerTask = 4096;
constexpr int kMinBinnedPerTask = 512;
// Waking threads pays from this many pixels times channels. The loops around a pixel cost about as
// much as kWideChannels more.
constexpr double kParallelMinWork = 1 << 18;
// A task is left whole if it has at most this share of one thread's ROIs.
constexpr double kUnsplitMapMaxShare = 1.25;
// Up to this many of an ROI's bins are converted in line, which is quicker than a call.
constexpr int kMaxInlineCopy = 32;
// The fewest and the most bytes of one ROI's bins that are prefetched.
constexpr int64_t kMinPrefetchBytes = 64;
constexpr int64_t kMaxPrefetchBytes = 128 << 10;
// On a map of this many bytes, an ROI of at most this many cache lines is prefetched, this many
// ROIs ahead.
constexpr double kLookaheadMinBytes = 512 << 10;
constexpr int kLookaheadMaxLines = 24;
constexpr int kLookaheadRois = 8;

// Forward

// Channels pooled per pass over an ROI when NHWC maps are read in place.
constexpr int kInPlaceChannels = 1024;
// Likewise for other maps, whose channels each bring in cache lines of their own.
constexpr int kNchwChannels = 8;
// A map is output-bound where its ROIs' bins are this many times its size, and at least this many
// bytes.
constexpr int kOutputBoundMinRatio = 8;
constexpr int64_t kOutputBoundMinBytes = int64_t{16} << 20;
// For ROIAlign, its staged copy is in blocks of at most this many channels, for which an ROI's bins
// take about this many bytes.
constexpr int kStagedMapChannels = 160;
constexpr int64_t kStagedMapBinBytes = 128 << 10;
// Maps are staged only under the ROIs, in cells of this many pixels. Gaps up to the second length
// cost less to copy than to skip.
constexpr int kCoverageCell = 16;
constexpr int kCoverageGap = 32;
// They are staged in bands of rows with at least this many pixels.
constexpr int kBandPixels = 2048;
// Where the ROIs would cover a map this many times over for each channel of a block, it is staged
// without looking where.
constexpr double kFullCoverageDepth = 2;
// ROIs are sorted by row where a task would read this many bytes of map.
constexpr int64_t kRowSortMinBytes = int64_t{2} << 20;
// Guided scheduling: a task takes a thread's share of the remaining ROIs over this divisor, and at
// least this many output elements.
constexpr int kGuidedChunkDivisor = 4;
constexpr int64_t kMinOutputsPerTask = 4096;

// Backward

// A gradient's tile takes about this many bytes, to stay in cache while it is added to.
constexpr double kTileBytes = 1 << 20;
// That is not worth binning the ROIs for if it makes fewer bands than this.
constexpr int kMinBandsForCache = 4;
// With fewer additions to a pixel than this, a gradient is sparse. Its staged tiles are smaller, so
// that more have no ROI, and are written out in runs of this many pixels, unless those are zeros.
constexpr double kSparseAddsPerPixel = 1.0 / 16;
constexpr double kSparseTileBytes = 64 << 10;
constexpr int kSparseRunPixels = 256;
// A map with too few blocks of channels for its share of the threads has this many tiles for each.
constexpr double kTilesPerThread = 2;
// An ROI is visited once for each band that it reaches. For the cache, and for the threads, the
// extra visits may add this much to the work.
constexpr double kMaxRevisitsForCache = 0.1;
constexpr double kMaxRevisitsForThreads = 0.5;
// ROIs with fewer additions than this cost as much to bin as to add.
constexpr double kMinBinnedAdds = 4;
// Tests that force bands on get this many rows in each.
constexpr int kForcedBandRows = 4;

// ROIAlign

// Taps are laid out once for all blocks of channels, if the bins are this many times their size.
// A task lays out those of this many ROIs.
constexpr int kSharedTapsMinRatio = 16;
constexpr int kSharedTapsPerTask = 64;
// Laying out the taps of a row or a column of bins costs about this many additions.
constexpr double kAddsPerAxisBin = 4;
// ROIAlign's line buffer holds at most this many values. It is used if the bins have this many taps
// for 100 columns or, in several NCHW channels, this many in all.
constexpr int64_t kMaxLineBuffer = 1 << 16;
constexpr int kLineMinUsePercent = 90;
constexpr int kNchwLineMinTaps = 48;
// It keeps as many lines at once as fit in this many values, which stay in L1.
constexpr int kLineBufferL1Values = 4096;
// Up to this many products for each channel of an ROI, unrolled loops cost more to start than they
// save.
constexpr int kPlainLoopMaxProducts = 36;

// ROIPool

// ROIPool tracks NaNs in registers of their own if a pack has at most this many vectors.
constexpr int kNanTrackingMaxParts = 4;
// In its backward pass, the channels of a bin fill about this many pixels densely. Such a bin takes
// masked vectors, if they have at least this many lanes.
constexpr int kDenseBinMaxPixels = 16;
constexpr int kMaskedMinLanes = 8;
// Its additions to NCHW seldom share a cache line, and so cost this many times more.
constexpr double kPoolNchwAddCost = 2.5;

}  // namespace detection_ops::cpu::tuning
