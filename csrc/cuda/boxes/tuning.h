// Constants that change the speed of the CUDA kernels for boxes.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// Up to this many boxes take a rank sort, in one launch. Up to the next number, they are
// rank-sorted within tiles of a power of two, which a second launch merges. More go to a radix
// sort.
constexpr int kRankSortMaxCount = 6144;
constexpr int kTiledRankSortMaxCount = 65536;
constexpr int kRankSortTile = 1024;
// With no more than this many of 32 boxes left to test, a candidate skips the cheap rejects.
constexpr int kPrefilterMinBoxes = 4;
// Up to this many boxes are tested pairwise. More go to a BVH.
constexpr int kPairwiseMaxCount = 32768;
constexpr int kPairwiseWarps = 16;
// From this many, boxes are sorted by group first, unless max_output is under their count over this
// divisor.
constexpr int kGroupSortMinCount = 6144;
constexpr int kEarlyExitDivisor = 16;
// The best boxes, their count over this divisor, go to the subtree that is traversed first.
constexpr int kTopRankedDivisor = 8;
// The BVH kernel's persistent blocks: enough to fill any GPU.
constexpr int kBvhBlocks = 2048;
constexpr int kBvhWarps = 8;
// At most this many blocks compact the keep mask.
constexpr int kCompactMaxBlocks = 128;

// merge_boxes builds a BVH of the kept boxes from this many pairs of a kept and a suppressed box.
constexpr int64_t kOwnerBvhMinPairs = int64_t{1} << 27;

// For each image, the length of multiclass_nms's candidate list, and the chunks of its scores. With
// the overlap bitmask, they must fit in the documented 256 KiB.
constexpr int kCandidateCapacity = 14336;
constexpr int kMaxScoreChunks = 8192;
// Its images share this many blocks. One works alone on up to this many candidates, and on up to
// this many tiles of pairs.
constexpr int kForkBlocks = 128;
constexpr int kForkMinCandidates = 256;
constexpr int kForkMinTiles = 64;
// From this many kept boxes, they traverse a BVH of each batch.
constexpr int kBatchBvhMinKept = 8192;
// The bitmask pays with this many blocks for each image, or with several and this many detections.
constexpr int kBitmaskMinBlocks = 12;
constexpr int kBitmaskMinDetections = 2048;
// Threads for each of Soft-NMS's groups, where there are groups. A power of two.
constexpr int kSoftNmsGroupThreads = 256;
// Values that a thread of box_iou writes.
constexpr int kIouRowsPerThread = 32;
// Tiles of rotated pairs in one of its blocks.
constexpr int kRotatedIouWarps = 4;
// Occupancy for __launch_bounds__, which caps a kernel's registers.
constexpr int kPairwiseMinBlocksPerSm = 2;
constexpr int kBvhMinBlocksPerSm = 4;

}  // namespace detection_ops::cuda::tuning
