// Constants that change the CUDA kernels' speed. Measured on Hopper, within the limits of sm_75.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// NCHW tensors are transposed first if they have this many channels and the pooled tensor this many
// elements. Otherwise the copy, or its launches, would cost more than scattered reads.
constexpr int kTransposeFromChannels = 8;
constexpr int64_t kTransposeFromElements = int64_t{1} << 18;

constexpr int kForwardThreads = 256;
// An ROI's work is split over blocks until the grid has about this many.
constexpr int kForwardBlocks = 8192;
// The most bins in a thread's run.
constexpr int kForwardRun = 8;
// Shared memory for turning results round to NCHW.
constexpr int kForwardTileBytes = 25 << 10;

// Loads that a thread has in flight before it uses the first.
constexpr int kForwardLoads = 4;
constexpr int kAlignBackwardRows = 2;  // times the columns
constexpr int kAlignBackwardColumns = 4;
constexpr int kPoolBackwardLoads = 8;

// Blocks that must fit on a multiprocessor together, which caps a kernel's registers.
constexpr int kForwardResidentBlocks = 4;
constexpr int kAlignBackwardResidentBlocks = 2;

// Up to this many boxes are ranked by counting, in one launch. More go to a radix sort.
constexpr int kRankByCountingUpTo = 16384;
// Boxes that NMS settles per pair of launches. A multiple of 1024.
constexpr int kNmsPanel = 2048;
// With no more than this many of 32 boxes in its group, a candidate skips to the exact test.
constexpr int kNmsFewRivals = 4;
// At most this many blocks share the kept boxes that a panel's candidates are tested against.
constexpr int kNmsKeptSlices = 128;
// Up to this many boxes are settled by panels. More go to a tree.
constexpr int kNmsPanelsUpTo = 16384;
// One box in this many, the best, goes to the subtree that is searched first.
constexpr int kNmsLeaderShare = 8;
// Blocks that claim runs of boxes to settle through the tree: enough to fill any GPU.
constexpr int kNmsTreeBlocks = 512;
// At most this many blocks list the boxes kept.
constexpr int kNmsListBlocks = 128;

// Candidates that multiclass_nms lists for an image at a time.
constexpr int kShortlist = 32768;
// Threads for each of Soft-NMS's groups, where there are groups. A power of two.
constexpr int kSoftNmsGroupThreads = 256;
// Values that a thread of box_iou writes.
constexpr int kIouRowsPerThread = 32;
// A block of paste_masks writes about this many bytes. Not tuned.
constexpr int kPasteBytesPerBlock = 16 << 10;

}  // namespace detection_ops::cuda::tuning
