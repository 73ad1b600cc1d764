// What the shared library exports. Loading it registers the ops with PyTorch's dispatcher, so they
// need no symbol here. These are for `_C`, and are not a stable interface.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#if !defined(_WIN32)
#define OPS_EXPORT __attribute__((visibility("default")))
#elif defined(OPS_DEFINES_EXPORTS)
#define OPS_EXPORT __declspec(dllexport)
#else
#define OPS_EXPORT __declspec(dllimport)
#endif

namespace detection_ops::library {

OPS_EXPORT bool has_cuda();

// See cpu/simd/dispatch.h.
OPS_EXPORT const char* simd_path();
OPS_EXPORT std::vector<std::string> simd_paths();
OPS_EXPORT void set_simd_path(const std::string& name);

// See core/variant.h. `on` is empty to leave the choice to the heuristic again.
OPS_EXPORT std::vector<std::string> variants();
OPS_EXPORT void force_variant(const std::string& name, std::optional<bool> on);
// Those that have run since the last call.
OPS_EXPORT std::vector<std::string> take_variants_run();

enum class Error : uint8_t { kInvalidArgument, kOutOfMemory };

// Lets a language binding throw exceptions of its own, from any thread. If the handler returns, or
// there is none, a standard exception is thrown (see errors.h).
using ErrorHandler = void (*)(Error error, const char* message);
OPS_EXPORT void set_error_handler(ErrorHandler handler);

}  // namespace detection_ops::library
