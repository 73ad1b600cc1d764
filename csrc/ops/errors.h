// Errors that no standard C++ exception turns into on every PyTorch. These are defined in
// module.cpp, and the caller need not hold the GIL.
#pragma once

#include <string>

namespace detection_ops {

[[noreturn]] void raise_value_error(const std::string& message);

// Raises torch.OutOfMemoryError.
[[noreturn]] void raise_out_of_memory(const char* device, double bytes);

}  // namespace detection_ops
