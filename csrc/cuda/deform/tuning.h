// Constants that change the speed of the deformable ops' CUDA kernels. Tuned on an H100.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// How a kernel's rows are shared out. See row_grid.cuh.
struct RowBlocks {
  int threads;
  int max_lanes;
  int max_passes;
  int strip_log2;
};

constexpr RowBlocks kAttentionBlocks = {512, 32, 4, 3};
constexpr RowBlocks kConvBlocks = {256, 16, 1, 2};
constexpr RowBlocks kGatherBlocks = {256, 32, 2, 2};
// A block makes several passes only if that leaves this many blocks.
constexpr int kMinBlocks = 1024;
// A lane group has this many lanes even if they then write to different groups of columns.
constexpr int kMinLanesAcrossGroups = 8;

// The backward pass takes as many images at a time as need this much scratch memory.
constexpr int64_t kScratchBytes = 320 << 20;
constexpr int kPieceThreads = 128;

// These also move the rounding of sums. See map_gradient.cu.
constexpr int kPieceSamples = 32;
constexpr int kCrowdedSamples = 12;
constexpr int kPiecesPerRun = 32;

}  // namespace detection_ops::cuda::tuning
