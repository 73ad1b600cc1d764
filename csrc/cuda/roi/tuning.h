// Constants that change the CUDA kernels' speed. Measured on Hopper, within the limits of sm_75.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// The ROI ops' forward kernels.

// With fewer channels than this, or fewer bins in an ROI, the packed kernel would leave most of its
// threads idle, and another runs whatever the layout. Nor is a gradient of so few transposed.
constexpr int kPackedFromChannels = 8;
constexpr int kPackedFromBins = 4;
// NCHW maps are copied for the packed kernel if the output has this many elements, and the maps at
// most this many pixels for each ROI. ROIPool gains sooner, as its planar passes also track rows.
constexpr int64_t kTransposeFeaturesFrom = int64_t{1} << 23;
constexpr int kAlignCrowdedPixels = 16;
constexpr int kPoolCrowdedPixels = 128;

constexpr int kPackedThreads = 256;
// An ROI is split until the grid has about this many blocks, and none more than this many tiles.
constexpr int kPackedBlocks = 8192;
constexpr int kPackedTilesPerBlock = 2;
// The most bins in a thread's run. Runs are shorter where there would be fewer than this many.
constexpr int kPackedRun = 16;
constexpr int kPackedItems = 1 << 16;
// Shared memory for turning results round to NCHW.
constexpr int kPackedTileBytes = 25 << 10;

constexpr int kPlanarThreads = 128;
// Where an ROI can have more columns than this.
constexpr int kPlanarWideThreads = 256;
// An ROI is split until the grid has about this many blocks, and none more than this many outputs.
constexpr int kPlanarBlocks = 1024;
constexpr int kPlanarOutputs = 4096;
// Shared memory for what the first pass hands to the second.
constexpr int kPlanarCellBytes = 20 << 10;

// Also bounds the outputs of an ROI, so that there is a thread for each of its lines of bins.
constexpr int kSmallThreads = 256;
// The kernel for small outputs needs this many ROIs, and at most this many columns for each bin.
constexpr int kSmallFromRois = 2048;
constexpr int kSmallBinColumns = 16;

// Their backward kernels.

// An NCHW gradient of this many elements is transposed first. Fewer are worth a launch if lanes can
// then take vectors of channels.
constexpr int64_t kAlignTransposeFrom = int64_t{1} << 21;
constexpr int64_t kPoolTransposeFrom = int64_t{1} << 23;
constexpr int64_t kTransposeForVectorsFrom = int64_t{1} << 19;
constexpr int kAlignBackwardWarps = 8;
// With fewer blocks than this, a lane takes one channel and not a vector of them.
constexpr int kBackwardVectorsFromBlocks = 512;
// With at most this many blocks and no ordering, each block decodes the ROIs for itself.
constexpr int kRawRoisUpToBlocks = 2048;

// The next group shapes the teams (see schedule.cuh), so a change also moves the rounding of sums.

// With more ROIs than this, or more bins in all, the tiles are ordered and may get teams.
constexpr int kUnorderedRois = 256;
constexpr int kUnorderedBins = 1 << 14;
// A tile's load is counted in bins. An ROI adds this many, besides its own.
constexpr int kBinsLikeAVisit = 8;
// The tiles that an ROI is taken to reach, when memory is set aside for the teams.
constexpr int kUsualVisits = 4;
// A team takes a tile with one part in this many of all the load, within these limits.
constexpr int kTeamFromShare = 140;
constexpr int kLeastTeamLoad = 384;
constexpr int kMostLoneLoad = 1024;
// Members of one team, and of all.
constexpr int kLargestTeam = 32;
constexpr int kMostSlots = 4096;

// Loads that a thread has in flight before it uses the first.
template <int kWidth>
constexpr int kForwardLoads = kWidth > 1 ? 4 : 8;
constexpr int kSmallLoads = 4;
constexpr int kAlignBackwardLoads = 8;

// Blocks that must fit on a multiprocessor together, which caps a kernel's registers.
constexpr int kAlignResidentBlocks = 3;
constexpr int kPoolResidentBlocks = 4;
constexpr int kThroughSharedResidentBlocks = 4;
constexpr int kPlanarResidentBlocks = 3;  // of kPlanarWideThreads
constexpr int kAlignBackwardResidentBlocks = 3;
constexpr int kAlignNarrowResidentBlocks = 4;
constexpr int kPoolBackwardResidentBlocks = 4;
}  // namespace detection_ops::cuda::tuning
