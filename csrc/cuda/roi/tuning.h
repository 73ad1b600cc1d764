// Constants that change the CUDA kernels' speed. Measured on Hopper, within the limits of sm_75.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// The ROI ops' forward kernels.

// With fewer channels than this, or fewer bins in an ROI, the NHWC kernel would leave most of its
// threads idle, and another runs whatever the layout. Nor is a gradient of so few transposed.
constexpr int kNhwcMinChannels = 8;
constexpr int kNhwcMinBins = 4;
// NCHW maps are transposed for the NHWC kernel if the output has this many elements, and the maps
// at most this many pixels for each ROI. ROIPool gains sooner, as its NCHW passes also track rows.
constexpr int64_t kTransposeFeaturesMinOutputs = int64_t{1} << 23;
constexpr int kAlignTransposeMaxPixelsPerRoi = 16;
constexpr int kPoolTransposeMaxPixelsPerRoi = 128;

constexpr int kNhwcThreads = 256;
// An ROI is split until the grid has about this many blocks, and none more than this many tiles.
constexpr int kNhwcTargetBlocks = 8192;
constexpr int kNhwcMaxTilesPerBlock = 2;
// The most bins in a thread's run. Runs are shorter where there would be fewer than this many.
constexpr int kNhwcMaxRun = 16;
constexpr int kNhwcMinItems = 1 << 16;
// Shared memory for transposing results to NCHW.
constexpr int kNhwcTileBytes = 25 << 10;

constexpr int kNchwThreads = 128;
// Where an ROI can have more columns than this.
constexpr int kNchwWideThreads = 256;
// An ROI is split until the grid has about this many blocks, and none more than this many outputs.
constexpr int kNchwTargetBlocks = 1024;
constexpr int kNchwMaxOutputsPerBlock = 4096;
// Shared memory for the vertical pass's partials.
constexpr int kNchwPartialBytes = 20 << 10;

// Also bounds the outputs of an ROI, so that there is a thread for each of its lines of bins.
constexpr int kSmallThreads = 256;
// The kernel for small outputs needs this many ROIs, and at most this many columns for each bin.
constexpr int kSmallMinRois = 2048;
constexpr int kSmallMaxBinColumns = 16;

// Their backward kernels.

// An NCHW gradient of this many elements is transposed first. Fewer are worth a launch if lanes can
// then take vectors of channels.
constexpr int64_t kAlignTransposeMinElements = int64_t{1} << 21;
constexpr int64_t kPoolTransposeMinElements = int64_t{1} << 23;
constexpr int64_t kVectorTransposeMinElements = int64_t{1} << 19;
constexpr int kAlignBackwardWarps = 8;
// With fewer blocks than this, a lane takes one channel and not a vector of them.
constexpr int kBackwardVectorMinBlocks = 512;
// With at most this many blocks and no work list, each block decodes the ROIs for itself.
constexpr int kInlineDecodeMaxBlocks = 2048;

// The next group decides the splits (see schedule.cuh), so a change also moves the rounding of
// sums.

// With more ROIs than this, or more bins in all, the tiles get a work list and may be split.
constexpr int kUnscheduledMaxRois = 256;
constexpr int kUnscheduledMaxBins = 1 << 14;
// A tile's cost is counted in bins. An ROI adds this many, besides its own.
constexpr int kPerRoiOverheadBins = 8;
// The tiles that an ROI is taken to overlap, when the splits' workspace is sized.
constexpr int kTypicalTilesPerRoi = 4;
// A tile is split above the total cost over this divisor, clamped to these limits.
constexpr int kSplitCostDivisor = 140;
constexpr int kMinSplitTileCost = 384;
constexpr int kMaxUnsplitTileCost = 1024;
// The splits of one tile, and of all.
constexpr int kMaxSplits = 32;
constexpr int kMaxPartials = 4096;

// Loads that a thread has in flight before it uses the first.
template <int kWidth>
constexpr int kForwardLoads = kWidth > 1 ? 4 : 8;
constexpr int kSmallLoads = 4;
constexpr int kAlignBackwardLoads = 8;

// Occupancy for __launch_bounds__, which caps a kernel's registers.
constexpr int kAlignMinBlocksPerSm = 3;
constexpr int kPoolMinBlocksPerSm = 4;
constexpr int kTransposingMinBlocksPerSm = 4;
constexpr int kNchwMinBlocksPerSm = 3;  // of kNchwWideThreads
constexpr int kAlignBackwardMinBlocksPerSm = 3;
constexpr int kAlignNarrowMinBlocksPerSm = 4;
constexpr int kPoolBackwardMinBlocksPerSm = 4;
}  // namespace detection_ops::cuda::tuning
