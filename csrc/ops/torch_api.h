// The only file that includes PyTorch's headers, and only those of its stable ABI.
#pragma once

// Not a -D flag: the pybind11 bundled with PyTorch 2.11 refuses to compile when it sees this macro.
#define TORCH_TARGET_VERSION (((0ULL + 2) << 56) | ((0ULL + 10) << 48))

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace detection_ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Library = torch::stable::detail::StableLibrary;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

}  // namespace detection_ops
