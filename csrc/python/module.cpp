// The `_C` module. Loading it registers every op with PyTorch's dispatcher. This is the only file
// that sees pybind11, and it passes tensors as plain Python objects, to stay on the stable ABI.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <sstream>

#include "cpu/simd/dispatch.h"
#include "ops/errors.h"

namespace py = pybind11;

namespace detection_ops {

namespace {

[[noreturn]] void raise_python_error(const char* module, const char* type,
                                     const std::string& message) {
  const py::gil_scoped_acquire gil;
  PyErr_SetString(py::module_::import(module).attr(type).ptr(), message.c_str());
  throw py::error_already_set();
}

#ifdef DETECTION_OPS_WITH_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

// Exposes `detection_ops._maskrcnn.<name>`, which maps maskrcnn-benchmark's conventions to the ops.
template <typename... Arguments>
void define_legacy(py::module_& module, const char* name, const char* doc) {
  // Never released: the interpreter may be gone by the time that static objects are destroyed.
  const py::handle function =
      py::object(py::module_::import("detection_ops._maskrcnn").attr(name)).release();
  module.def(name, [function](Arguments... arguments) { return function(arguments...); }, doc);
}

void define_module(py::module_& module) {
  using Tensor = py::handle;
  using Int = int64_t;
  // As in the original, `float` rounds the parameter to float32.
  define_legacy<Tensor, Tensor, float>(module, "nms", "nms(dets, scores, threshold)");
  define_legacy<Tensor, Tensor, float, Int, Int, Int>(
      module, "roi_align_forward",
      "roi_align_forward(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio)");
  define_legacy<Tensor, Tensor, float, Int, Int, Int, Int, Int, Int, Int>(
      module, "roi_align_backward",
      "roi_align_backward(grad, rois, spatial_scale, pooled_height, pooled_width, batch_size, "
      "channels, height, width, sampling_ratio)");
  define_legacy<Tensor, Tensor, float, Int, Int>(
      module, "roi_pool_forward",
      "roi_pool_forward(input, rois, spatial_scale, pooled_height, pooled_width)");
  define_legacy<Tensor, Tensor, Tensor, Tensor, float, Int, Int, Int, Int, Int, Int>(
      module, "roi_pool_backward",
      "roi_pool_backward(grad, input, rois, argmax, spatial_scale, pooled_height, pooled_width, "
      "batch_size, channels, height, width)");

  module.attr("has_cuda") = kHasCuda;
  module.def("_simd_path", [] { return cpu::simd_path().name; });
  module.def("_simd_paths", &cpu::simd_paths);
  module.def("_set_simd_path", &cpu::set_simd_path);
}

}  // namespace

void raise_value_error(const std::string& message) {
  raise_python_error("builtins", "ValueError", message);
}

void raise_out_of_memory(const char* device, double bytes) {
  std::ostringstream message;
  message << device << " out of memory. detection_ops tried to allocate " << bytes / (1 << 20)
          << " MiB.";
  raise_python_error("torch", "OutOfMemoryError", message.str());
}

}  // namespace detection_ops

PYBIND11_MODULE(_C, module) {
  detection_ops::define_module(module);
}
