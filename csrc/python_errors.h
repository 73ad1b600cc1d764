// Errors that no standard C++ exception turns into. Defined in module.cpp.
#pragma once

#include <string>

namespace detection_ops {

// Raises torch.OutOfMemoryError. The caller need not hold the GIL.
[[noreturn]] void raise_out_of_memory(const std::string& message);

}  // namespace detection_ops
