// Results are contiguous and have no autograd. As in the original, a `float` parameter rounds its
// argument to float32.
//
// The stable ABI cannot unwrap a Python tensor, so tensors stay Python objects, and reach the
// library through `torch.ops`. The ops called here have no Python kernel for autograd.
#include "python/maskrcnn_benchmark.h"

#include <cstdint>

namespace py = pybind11;

namespace detection_ops {
namespace {

// Never released: the interpreter may be gone by the time that static objects are destroyed.
py::handle leak(py::object object) {
  return object.release();
}

class Functions {
 public:
  py::object nms(py::handle dets, py::handle scores, float threshold) const {
    py::object boxes = detached("nms", "dets", dets);
    // Some callers leave a column of scores on the boxes.
    const py::tuple shape = boxes.attr("shape");
    if (shape.size() == 2 && py::int_(5).equal(shape[1])) boxes = boxes.attr("narrow")(1, 0, 4);
    const py::object kept = nms_(boxes, detached("nms", "scores", scores), /*idxs=*/py::none(),
                                 threshold, /*max_output=*/py::none(), /*offset=*/1);
    return kept.attr("sort")().attr("values");
  }

  py::object roi_align_forward(py::handle input, py::handle rois, float scale,
                               int64_t pooled_height, int64_t pooled_width,
                               int64_t sampling_ratio) const {
    const char* op = "roi_align_forward";
    const py::object maps = detached(op, "input", input);
    return align_(maps, detached(op, "rois", rois), pooled_height, pooled_width,
                  /*channels_last=*/false, scale, sampling_ratio, /*aligned=*/false);
  }

  py::object roi_align_backward(py::handle grad, py::handle rois, float scale,
                                int64_t pooled_height, int64_t pooled_width, int64_t batch_size,
                                int64_t channels, int64_t height, int64_t width,
                                int64_t sampling_ratio) const {
    const char* op = "roi_align_backward";
    const py::object bins = checked_grad(op, grad, channels, pooled_height, pooled_width);
    return align_backward_(bins, detached(op, "rois", rois), batch_size, height, width,
                           /*channels_last=*/false, scale, sampling_ratio, /*aligned=*/false);
  }

  py::tuple roi_pool_forward(py::handle input, py::handle rois, float scale, int64_t pooled_height,
                             int64_t pooled_width) const {
    const char* op = "roi_pool_forward";
    const py::object maps = detached(op, "input", input);
    const py::tuple results =
        pool_(maps, detached(op, "rois", rois), pooled_height, pooled_width, scale);
    return py::make_tuple(results[0], results[1].attr("contiguous")());
  }

  py::object roi_pool_backward(py::handle grad, py::handle /*input*/, py::handle rois,
                               py::handle argmax, float scale, int64_t pooled_height,
                               int64_t pooled_width, int64_t batch_size, int64_t channels,
                               int64_t height, int64_t width) const {
    const char* op = "roi_pool_backward";
    const py::object bins = checked_grad(op, grad, channels, pooled_height, pooled_width);
    const py::object pixels = detached(op, "argmax", argmax);
    return pool_backward_(bins, pixels, detached(op, "rois", rois), scale, batch_size, height,
                          width, /*channels_last=*/false);
  }

 private:
  py::handle find_op(const char* name) const {
    return leak(torch_.attr("ops").attr("detection_ops").attr(name).attr("default"));
  }

  py::object detached(const char* op, const char* name, py::handle value) const {
    if (py::isinstance(value, tensor_type_)) return value.attr("detach")();
    const py::object type = py::type::handle_of(value).attr("__name__");
    throw py::type_error(py::str("{}: {} must be a tensor, got {}").format(op, name, type));
  }

  py::object checked_grad(const char* op, py::handle grad, int64_t channels, int64_t height,
                          int64_t width) const {
    py::object bins = detached(op, "grad", grad);
    const py::list shape = bins.attr("shape");
    if (shape.size() == 4 && py::make_tuple(shape[1], shape[2], shape[3])
                                 .equal(py::make_tuple(channels, height, width))) {
      return bins;
    }
    const py::str message(
        "{}: grad must be of shape [K, channels, pooled_height, pooled_width] = [*, {}, {}, {}], "
        "got {}");
    throw py::value_error(message.format(op, channels, height, width, shape));
  }

  py::handle torch_ = leak(py::module_::import("torch"));
  py::handle tensor_type_ = leak(torch_.attr("Tensor"));
  py::handle nms_ = find_op("nms");
  py::handle align_ = find_op("_roi_align_one");
  py::handle align_backward_ = find_op("_roi_align_one_backward");
  py::handle pool_ = find_op("_roi_pool_one");
  py::handle pool_backward_ = find_op("_roi_pool_one_backward");
};

template <typename Result, typename... Arguments>
auto bind(const Functions& functions, Result (Functions::*method)(Arguments...) const) {
  return [functions, method](Arguments... arguments) { return (functions.*method)(arguments...); };
}

}  // namespace

void define_maskrcnn_benchmark(py::module_& module) {
  const Functions functions;
  module.def("nms", bind(functions, &Functions::nms), "nms(dets, scores, threshold)");
  module.def(
      "roi_align_forward", bind(functions, &Functions::roi_align_forward),
      "roi_align_forward(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio)");
  module.def(
      "roi_align_backward", bind(functions, &Functions::roi_align_backward),
      "roi_align_backward(grad, rois, spatial_scale, pooled_height, pooled_width, batch_size, "
      "channels, height, width, sampling_ratio)");
  module.def("roi_pool_forward", bind(functions, &Functions::roi_pool_forward),
             "roi_pool_forward(input, rois, spatial_scale, pooled_height, pooled_width)");
  module.def(
      "roi_pool_backward", bind(functions, &Functions::roi_pool_backward),
      "roi_pool_backward(grad, input, rois, argmax, spatial_scale, pooled_height, pooled_width, "
      "batch_size, channels, height, width)");
}

}  // namespace detection_ops
