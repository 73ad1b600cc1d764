// The `_C` module: a pybind11 binding over the shared library. Only this folder sees Python.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ops/library.h"
#include "python/maskrcnn_benchmark.h"

namespace py = pybind11;
namespace library = detection_ops::library;

namespace {

void raise_in_python(library::Error error, const char* message) {
  if (Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  if (error == library::Error::kOutOfMemory) {
    PyErr_SetString(py::module_::import("torch").attr("OutOfMemoryError").ptr(), message);
  } else {
    PyErr_SetString(PyExc_ValueError, message);
  }
  throw py::error_already_set();
}

}  // namespace

// What changes after import is atomic or locked, so free-threaded Python may leave the GIL off.
PYBIND11_MODULE(_C, module, py::mod_gil_not_used()) {
  library::set_error_handler(raise_in_python);
  detection_ops::define_maskrcnn_benchmark(module);

  module.attr("has_cuda") = library::has_cuda();
  module.def("_simd_path", &library::simd_path);
  module.def("_simd_paths", &library::simd_paths);
  module.def("_set_simd_path", &library::set_simd_path);
  module.def("_variants", &library::variants);
  module.def("_force_variant", &library::force_variant);
  module.def("_take_variants_run", &library::take_variants_run);
}
