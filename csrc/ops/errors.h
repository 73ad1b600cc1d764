// The errors that Python must see as ValueError and torch.OutOfMemoryError. Not every PyTorch
// translates a standard exception to those, so `_C` installs a handler that raises them itself.
#pragma once

#include <atomic>
#include <string>

#include "ops/library.h"

namespace detection_ops {

extern std::atomic<library::ErrorHandler> error_handler;

// With no handler, throws std::invalid_argument.
[[noreturn]] void throw_invalid_argument(const std::string& message);

// With no handler, throws a std::bad_alloc whose message gives the device and the size.
[[noreturn]] void throw_out_of_memory(const char* device, double bytes);

}  // namespace detection_ops
