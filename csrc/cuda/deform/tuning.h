// Constants that change the speed of the deformable ops' CUDA kernels. Tuned on an H100.
#pragma once

#include <cstdint>

namespace detection_ops::cuda::tuning {

// Of the kernels that go through the samples, and of those that sum the maps' gradient.
constexpr int kSampleThreads = 256;
constexpr int kSumThreads = 128;
constexpr int kMaxLanes = 16;
// A lane group has this many lanes even if they then span several groups of a convolution.
constexpr int kMinLanesAcrossGroups = 8;
// A lane of the sums takes this many channels in any type. In float32, that halves the lookups for
// each row. The other kernels are bound by L1 there, which serves 16 bytes a lane best.
constexpr int kSumChannels = 8;
// Attention's samples are listed in runs of a level's usual number of points.
constexpr int kPointsPerRun = 4;

// The rest also move the rounding of sums. See map_gradient.cu.

// The backward pass takes as many images at a time as need this much scratch memory.
constexpr int64_t kScratchBytes = 320 << 20;
// One block sorts a map of at most this many samples and cells, if the blocks fit in one wave.
constexpr int kBlockSortMaxSamples = 8192;
constexpr int kBlockSortMaxCells = 1 << 17;
constexpr int kBlockSortMaxMaps = 128;
constexpr int kCrowdedSamples = 32;
constexpr int kPieceSamples = 64;
constexpr int kPiecesPerRun = 32;

}  // namespace detection_ops::cuda::tuning
