// Constants that change the CUDA kernels' speed. Measured on Hopper, within the limits of sm_75.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// The ROI ops' forward kernels.

// With fewer channels than this, or fewer bins in an ROI, the NHWC kernel would leave most of its
// threads idle, and another runs whatever the layout. Nor is a gradient of so few transposed.
constexpr int kNhwcMinChannels = 8;
constexpr int kNhwcMinBins = 4;
// Fewer channels will do on a map with this many bins for each pixel, if an ROI has this many.
constexpr int kCrowdedMinBinsPerPixel = 6;
constexpr int kNhwcNarrowMinBins = 49;
// NCHW maps are transposed for the NHWC kernel if the output has this many elements, and the maps
// at most this many pixels for each ROI. ROIPool gains sooner, as its NCHW passes also track rows.
// So do halves, which the NCHW kernel reads no faster than floats.
constexpr int64_t kTransposeFeaturesMinOutputs = int64_t{1} << 23;
template <typename T>
constexpr int kAlignTransposeMaxPixelsPerRoi = sizeof(T) == 2 ? 96 : 16;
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
// With this many blocks, an earlier launch fills the tables that they share.
constexpr int kPrepareMinBlocks = 6144;
// Shared memory for the vertical pass's partials.
constexpr int kNchwPartialBytes = 20 << 10;

// Also bounds the outputs of an ROI, so that there is a thread for each of its lines of bins.
constexpr int kSmallThreads = 256;
// The kernel for small outputs needs this many ROIs and at most this many channels. Unless the map
// is crowded, it needs at most this many columns for each bin.
constexpr int kSmallMinRois = 2048;
constexpr int kSmallMaxChannels = 15;
constexpr int kSmallMaxBinColumns = 16;
// Failing that, the direct kernel runs from this many ROIs of at most this many outputs. With
// fewer, a block for each costs little, and is up to 25 times as fast on large bins.
constexpr int kDirectMinRois = 1 << 16;
constexpr int kDirectMaxOutputs = 32;
// It needs at most this many pixels of the maps for each bin, and in any bin at most this many,
// times the ROIs.
constexpr int kDirectMaxPixelsPerBin = 1024;
constexpr int kDirectMaxBinPixelsPerRoi = 256;
// There, a whole warp takes a bin of ROIPool's with more pixels than this.
constexpr int kDirectMaxThreadPixels = 128;

// Rotated ROIAlign's NHWC kernel needs this many outputs in an ROI. NCHW maps are transposed for it
// if the output has this many elements, and the maps at most this many pixels for each bin.
constexpr int kRotatedNhwcMinOutputs = 128;
constexpr int64_t kRotatedTransposeMinOutputs = int64_t{1} << 18;
constexpr int kRotatedTransposeMaxPixelsPerBin = 6;
constexpr int kRotatedThreads = 256;
// The most bins in a thread's run.
constexpr int kRotatedMaxRun = 8;
// A bin of more samples than this is clipped to the map, instead of taken whole.
constexpr int kRotatedMaxUnclippedSamples = 1024;

// Their backward kernels.

// ROIAlign transposes an NCHW gradient of this many elements. See may_transpose for the second,
// which like kNhwcMinChannels also bears on the splits.
constexpr int64_t kTransposeGradMinElements = int64_t{1} << 19;
constexpr int64_t kTransposeGradMinMapElements = int64_t{1} << 19;
// With this many rows and columns of bins in all, an earlier launch stores their taps.
constexpr int kStoredTapsMinLines = 16384;
constexpr int kAlignBackwardWarps = 8;
// Down to this many ROIs, a batch of the wide kernel has at most this many bins, so that those that
// neighbouring quads share are still in L2.
constexpr int kWideMinBatch = 6;
constexpr int kWideMaxBatchBins = 1280;
// With a smaller gradient, a lane of the wide kernel takes one channel, for more blocks.
constexpr int64_t kWideVectorMinElements = int64_t{1} << 21;
// With at most this many samples along an axis, a tile tests where they lie before it takes an ROI.
constexpr int kFewSamples = 8;
// Shared memory for ROIAlign's table of taps.
constexpr int kTapTableBytes = 24 << 10;
// A sparse gradient of this many elements is cleared first, and at least this many blocks loop over
// its tiles.
constexpr int64_t kSparseMinElements = int64_t{1} << 22;
constexpr int kSparseBlocks = 4096;
// NCHW rows that are not whole sectors are slow to write by tiles, so such a gradient is cleared
// first from this many tiles for each ROI.
constexpr int kUnalignedSparseTilesPerRoi = 12;

// The next group decides the order of the sums, so a change also moves their rounding.

// ROIAlign's tiles have up to this many strips, if that leaves this many blocks, and no more than
// this many ROIs for each tile.
constexpr int kMaxStrips = 4;
constexpr int kTallTileMinBlocks = 1024;
constexpr int kTallTileMaxRois = 2;
// With more pixels than this for each bin, ROIs are sparse.
constexpr int kSparsePixelsPerBin = 32;
// ROIPool sorts its bins from this many pixels for each, if the maps have this many elements. A
// thread then sums this many by itself.
constexpr int kSortMinPixelsPerBin = 12;
constexpr int64_t kSortMinMapElements = int64_t{1} << 23;
constexpr int kSerialSegment = 8;
// Both ops sort from this many ROIs with at most this many items each, ROIAlign up to this many
// channels.
constexpr int kSortMinRois = 2048;
constexpr int kSortMaxItemsPerRoi = 256;
constexpr int kSortMaxChannels = 8;
// The most channels for the narrow kernels.
constexpr int kNarrowMaxChannels = 32;
constexpr int kPoolNarrowMaxChannels = 12;
constexpr int kRotatedNarrowMaxChannels = 24;
// ROIAlign's also runs where an ROI has at most this many taps. It does not run for a crowd on maps
// of at most this many pixels, or for over this many channels of this many bins.
constexpr int kNarrowMaxSparseTaps = 64;
constexpr int kWideMaxSmallMap = 1024;
constexpr int kNarrowMaxDenseChannels = 16;
constexpr int kNarrowDenseBins = 784;
// Nor for at most this many ROIs of this many bins, if those far outnumber the pixels.
constexpr int kNarrowFewRois = 1000;
constexpr int kNarrowHugeBins = 112 * 112;
// ROIPool's takes only 4 channels where each pixel has this many bins.
constexpr int kPoolDenseBinsPerPixel = 32;
// ROIs are binned if the blocks would otherwise test this many. They are taken to come by image, of
// up to this many images.
constexpr int64_t kBinningMinTests = int64_t{1} << 25;
constexpr int kBinningMaxImages = 8;
constexpr int kTypicalSlabChannels = 128;
// With more ROIs than this, or more bins in all, the tiles get a work list and may be split. That
// costs about 2 us, and a crowd of more bins can keep one block busy for 200.
constexpr int kUnscheduledMaxRois = 256;
constexpr int kUnscheduledMaxBins = 1 << 11;
// A tile's cost is counted in bins. An ROI adds this many, besides its own.
constexpr int kPerRoiOverheadBins = 8;
// The tiles that an ROI is taken to overlap, when the splits' workspace is sized.
constexpr int kTypicalTilesPerRoi = 4;
// A tile is split above the total cost over this divisor, clamped to these limits.
constexpr int kSplitCostDivisor = 140;
constexpr int kMinSplitTileCost = 384;
constexpr int kMaxUnsplitTileCost = 1024;
// The splits of one tile, and of all.
constexpr int kMaxSplits = 255;
constexpr int kMaxPartials = 4096;

// Loads that a thread has in flight before it uses the first.
template <int kWidth>
constexpr int kForwardLoads = kWidth > 1 ? 4 : 8;
constexpr int kSmallLoads = 4;
constexpr int kAlignBackwardLoads = 8;

// Occupancy for __launch_bounds__, which caps a kernel's registers.
constexpr int kAlignMinBlocksPerSm = 3;
constexpr int kRotatedMinBlocksPerSm = 3;
constexpr int kPoolMinBlocksPerSm = 4;
constexpr int kTransposingMinBlocksPerSm = 4;
constexpr int kNchwMinBlocksPerSm = 3;  // of kNchwWideThreads
constexpr int kAlignBackwardMinBlocksPerSm = 3;
constexpr int kPoolBackwardMinBlocksPerSm = 4;
}  // namespace detection_ops::cuda::tuning
