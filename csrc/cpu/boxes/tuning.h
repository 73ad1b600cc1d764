// Constants that change the speed of the CPU kernels for boxes.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// Fewer scores than this are sorted by comparison, more by radix.
constexpr int kRadixSortMinCount = 256;
// Candidates that NMS tests together against the boxes kept before them.
constexpr int kNmsPanel = 512;
// Candidates in one task of that test, and the kept boxes that it holds in L1 at a time.
constexpr int kNmsSlice = 32;
constexpr int kNmsKeptTile = 768;
// With fewer pairs to test than this, waking threads costs more than it saves.
constexpr int64_t kNmsParallelMinPairs = int64_t{1} << 19;
constexpr int64_t kSoftNmsParallelMinPairs = int64_t{1} << 15;
// A larger group spreads over the threads. Smaller ones take a thread each.
constexpr int kNmsLargeGroup = 4096;
// A box costs a BVH about as much as this many pairwise tests in float32.
constexpr double kBvhPairsPerBox = 700;
// Likewise for rotated boxes, whose pairwise tests slow down by more than a traversal does.
constexpr double kBvhRotatedPairsPerBox = 250;
// A box that is suppressed meets its suppressor about this far into the kept boxes.
constexpr double kSuppressorDepth = 0.2;
// The most that threads speed up the pairwise tests of one group.
constexpr int kNmsMaxSpeedup = 4;

// multiclass_nms's first scan has a slot for a candidate to this many scores, so that selecting
// costs about as much as filtering, and at least this many slots.
constexpr int kScoresPerFirstSlot = 128;
constexpr int kMinFirstSlots = 16384;
// Each further scan has this many times more, up to one to this many scores, or this many slots.
constexpr int kSlotGrowth = 4;
constexpr int kMinScoresPerSlot = 16;
constexpr int kMinLastSlots = 65536;
// It takes candidates in batches once a group has kept this many. A batch is no longer than this,
// or than max_detections.
constexpr int kBatchMinKept = 2048;
constexpr int kBatchMaxCandidates = 65536;
// It sorts about this many candidates at first, then twice as many each time that it
// runs out.
constexpr int kInitialSortSize = 1024;
// Scores that are checked against the threshold together.
constexpr int kScoreRun = 2048;
// With fewer scores in the batch, waking threads costs more than it saves.
constexpr int64_t kParallelMinScores = int64_t{1} << 15;

// A task of box_iou takes at most this many rows or columns, which stay in L1, and about this many
// pairs.
constexpr int kIouColumns = 1024;
constexpr int kIouPairsPerTask = 1 << 16;
// With fewer columns than this, its vectors run down them.
constexpr int kIouMinRowLength = 12;
// Pairs in a task of its backward pass.
constexpr int kIouGradientsPerTask = 256;

}  // namespace detection_ops::cpu::tuning
