// maskrcnn-benchmark's five `_C` functions.
#pragma once

#include <pybind11/pybind11.h>

namespace detection_ops {

void define_maskrcnn_benchmark(pybind11::module_& module);

}  // namespace detection_ops
