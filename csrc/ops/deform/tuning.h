// Constants that change the speed of the deformable convolution's loop over chunks.
#pragma once

#include <cstdint>

namespace detection_ops::tuning {

// A chunk's columns, and its copies of maps. On the CPU they stay in the last-level cache between
// the kernel and the matrix product. On CUDA each chunk costs launches, so they are few.
constexpr int64_t kCpuChunkBytes = int64_t{8} << 20;
constexpr int64_t kCudaChunkBytes = int64_t{256} << 20;
// What a twin's backward pass may take for each sample. It bounds a chunk of few channels.
constexpr int64_t kSampleBytes = 48;
// Part of an image is a multiple of this many pixels. That keeps rows of the output aligned, and
// spreads the cost of reading the weights.
constexpr int kChunkPixelMultiple = 128;
// NCHW output takes a product for each image. On the CPU, smaller maps go through NHWC, where one
// product serves the chunk: 1.4 times as fast for 7 x 7 maps of 256 channels.
constexpr int kCpuMinProductPixels = 128;

}  // namespace detection_ops::tuning
