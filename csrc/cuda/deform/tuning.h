// Constants that change the speed of the deformable ops' CUDA kernels. Tuned on an H100.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// Of the kernels that go through the samples, and of those that sum pieces and pixels.
constexpr int kFixedThreads = 256;
constexpr int kPieceThreads = 128;
constexpr int kGatherThreads = 128;
constexpr int kFixedMaxLanes = 16;
constexpr int kStripLog2 = 0;
constexpr int kPointsPerRun = 4;
constexpr int kFixedUnroll = 1;
constexpr int kFixedFloatWidth = 4;
constexpr int kFixedMinBlocks = 4;
constexpr int kFixedDotBlocks = 4;
constexpr int kFixedGatherBlocks = 4;
constexpr int kFixedPieceBlocks = 3;
// A lane group has this many lanes even if they then write to different groups of columns.
constexpr int kMinLanesAcrossGroups = 8;

// The backward pass takes as many images at a time as need this much scratch memory.
constexpr int64_t kScratchBytes = 320 << 20;

// These also move the rounding of sums. See map_gradient.cu.
constexpr int kPieceSamples = 32;
constexpr int kCrowdedSamples = 12;
constexpr int kPiecesPerRun = 32;

}  // namespace detection_ops::cuda::tuning
