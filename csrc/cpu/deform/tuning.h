// Constants that change the speed of the deformable ops on the CPU, and never their results.
#pragma once

#include <cstdint>

namespace detection_ops::cpu::tuning {

// A tile has at most this many samples, whose geometry stays in L1. Its outputs have about this
// many values at most, which stay in L2.
constexpr int kTileSamples = 256;
constexpr int kTileOutputValues = 1 << 15;
// Locating a sample costs about as much as this many of its channels.
constexpr int kSampleOverheadChannels = 16;
// A task takes about this many samples times channels.
constexpr int64_t kSampleWorkPerTask = 1 << 16;
// Deep pixels are prefetched this many samples ahead to be read, and this many taps to be added to.
constexpr int kPrefetchSamples = 8;
constexpr int kPrefetchTaps = 16;

// Attention stages its values if a pixel is sampled this often, on average. Half types gain
// sooner, as they are then converted only once.
constexpr double kStagingMinSamplesPerPixel = 0.5;
constexpr double kHalfStagingMinSamplesPerPixel = 0.2;
// It stages a slice for each thread at once, or as many as fit in this many bytes.
constexpr int64_t kStagedSliceBytes = 4 << 20;
// A task stages this many values.
constexpr int kStagedValuesPerTask = 1 << 16;

// Binning the taps makes a backward pass this many times the work.
constexpr double kBinningCost = 1.4;
// Runs of 2^kBinRunBits pixels are dealt to the bins in turn.
constexpr int kBinRunBits = 5;
constexpr int kMaxBins = 256;
constexpr int kBinsPerThread = 2;
// Each thread bins this many tiles between two barriers.
constexpr int kBinnedTilesPerThread = 32;

}  // namespace detection_ops::cpu::tuning
