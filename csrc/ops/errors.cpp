#include "ops/errors.h"

#include <new>
#include <sstream>
#include <stdexcept>

namespace detection_ops {
namespace {

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // unlike a string, it is copied without throwing
};

template <typename Exception>
[[noreturn]] void raise(library::Error error, const std::string& message) {
  if (const library::ErrorHandler handler = error_handler) handler(error, message.c_str());
  throw Exception(message);
}

}  // namespace

std::atomic<library::ErrorHandler> error_handler{nullptr};

void throw_invalid_argument(const std::string& message) {
  raise<std::invalid_argument>(library::Error::kInvalidArgument, message);
}

void throw_out_of_memory(const char* device, double bytes) {
  std::ostringstream message;
  message << device << " out of memory. detection_ops tried to allocate " << bytes / (1 << 20)
          << " MiB.";
  raise<OutOfMemory>(library::Error::kOutOfMemory, message.str());
}

}  // namespace detection_ops
