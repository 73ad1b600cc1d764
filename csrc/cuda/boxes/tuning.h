// Constants that change the speed of the CUDA kernels for boxes.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// Up to this many boxes are ranked by counting, in one launch. Up to the next number, they are
// counted within tiles of a power of two, which a second launch merges. More go to a radix sort.
constexpr int kRankByCountingUpTo = 6144;
constexpr int kRankByTilesUpTo = 65536;
constexpr int kRankTile = 1024;
// With no more than this many of 32 boxes left to test, a candidate skips to the exact test.
constexpr int kNmsFewRivals = 4;
// Up to this many boxes are settled by testing pairs. More go to a tree.
constexpr int kNmsPairsUpTo = 32768;
constexpr int kNmsPairWarps = 16;
// From this many, pairs are sorted by group first, unless fewer than one in this many are wanted.
constexpr int kNmsRegroupFrom = 6144;
constexpr int kNmsEarlyShare = 16;
// One box in this many, the best, goes to the subtree that is searched first.
constexpr int kNmsLeaderShare = 8;
// Blocks whose warps claim boxes to settle through the tree: enough to fill any GPU.
constexpr int kNmsTreeBlocks = 2048;
constexpr int kNmsTreeWarps = 8;
// At most this many blocks list the boxes kept.
constexpr int kNmsListBlocks = 128;

// Candidates that multiclass_nms lists for an image at a time.
constexpr int kShortlist = 32768;
// Threads for each of Soft-NMS's groups, where there are groups. A power of two.
constexpr int kSoftNmsGroupThreads = 256;
// Values that a thread of box_iou writes.
constexpr int kIouRowsPerThread = 32;
// Blocks that must fit on a multiprocessor together, which caps a kernel's registers.
constexpr int kNmsPairResidentBlocks = 2;
constexpr int kNmsTreeResidentBlocks = 4;

}  // namespace detection_ops::cuda::tuning
