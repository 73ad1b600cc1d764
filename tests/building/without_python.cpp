// Calls every function of the header, with no Python and without linking to the library.
//
//   without_python LIBRARY DEVICE INPUTS RESULTS
//
// INPUTS and RESULTS are dictionaries in torch.save's format. A call's result is a list of tensors,
// or the text of its exception. test_library.py makes the same calls.
#include <detection_ops/ops.h>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iterator>

namespace ops = detection_ops;

namespace {

using Tensors = std::vector<at::Tensor>;

c10::impl::GenericDict results(c10::StringType::get(), c10::AnyType::get());

template <typename Call>
void record(const char* name, const Call& call) {
  try {
    results.insert(name, c10::ivalue::Tuple::create(call()));
  } catch (const std::invalid_argument& error) {
    results.insert(name, std::string("invalid_argument: ") + error.what());
  } catch (const std::out_of_range& error) {
    results.insert(name, std::string("out_of_range: ") + error.what());
  } catch (const std::bad_alloc& error) {
    results.insert(name, std::string("bad_alloc: ") + error.what());
  } catch (const c10::Error&) {
    results.insert(name, "c10::Error");
  } catch (const std::runtime_error& error) {
    results.insert(name, std::string("runtime_error: ") + error.what());
  }
}

std::vector<c10::IValue> all_of(const at::Tensor& tensor) {
  return {tensor};
}
std::vector<c10::IValue> all_of(const std::pair<at::Tensor, at::Tensor>& pair) {
  return {pair.first, pair.second};
}
std::vector<c10::IValue> all_of(const ops::Detections& found) {
  return {found.boxes, found.scores, found.labels, found.indices, found.counts};
}
std::vector<c10::IValue> all_of(const ops::Merged& merged) {
  return {merged.boxes, merged.scores, merged.indices, merged.owners};
}

#define RECORD(name, ...) record(name, [&] { return all_of(ops::__VA_ARGS__); })

}  // namespace

int main(int /*count*/, char** arguments) {
  using enum ops::BoxFormat;
  using enum ops::Metric;

  std::ifstream file(arguments[3], std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  const auto inputs = torch::jit::pickle_load(bytes).toGenericDict();
  const auto input = [&](const char* name) {
    return inputs.at(name).toTensor().to(at::Device(arguments[2]));
  };
  const at::Tensor boxes = input("boxes"), turned = input("turned"), scores = input("scores");
  const at::Tensor idxs = input("idxs"), classes = input("classes"), rois = input("rois");
  const at::Tensor maps = input("maps"), nhwc = input("nhwc"), coarse = input("coarse");
  const at::Tensor masks = input("masks"), value = input("value"), points = input("points");
  const at::Tensor offset = input("offset"), mask = input("mask"), bias = input("bias");
  const at::Tensor weight = input("weight").requires_grad_();  // as a model's is
  const at::Tensor none;

  RECORD("unloaded", nms(boxes, scores, 0.5));
  if (dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) == nullptr) return 1;

  RECORD("nms", nms(boxes, scores, 0.5));
  RECORD("nms, set", nms(boxes, scores, 0.5, {.max_output = 9, .offset = 1, .metric = kDiou}));
  RECORD("nms, rotated", nms(turned, scores, 0.5, {.metric = kProbIou, .fmt = kCxcywha}));
  RECORD("batched_nms", batched_nms(boxes, scores, idxs, 0.5));
  RECORD("soft_nms", soft_nms(boxes, scores));
  RECORD("soft_nms, set", soft_nms(turned, scores, idxs,
                                   {.method = ops::SoftNmsMethod::kLinear,
                                    .iou_threshold = 0.1,
                                    .score_threshold = 0.2,
                                    .max_output = 30,
                                    .fmt = kXywhr}));
  RECORD("multiclass_nms", multiclass_nms(boxes.unsqueeze(0), classes, 0.3, 0.5, 50));
  RECORD("multiclass_nms, set",
         multiclass_nms(
             boxes.unsqueeze(0), classes, 0.3, 0.5, 50,
             {.pre_nms_top_k = 20, .class_agnostic = true, .box_format = kCxcywh, .metric = kIos}));
  RECORD("merge_boxes", merge_boxes(boxes, scores, 0.5));
  RECORD("merge_boxes, set",
         merge_boxes(boxes, scores, 0.5, idxs, {kIos, ops::MergeMethod::kWeighted}));
  RECORD("box_iou", box_iou(boxes, boxes.flip(0)));
  RECORD("box_iou, set", box_iou(turned, turned.flip(0), {kCxcywhr, kIof, true}));
  RECORD("roi_align", roi_align(maps, rois, 3));
  RECORD("roi_align, set", roi_align(nhwc, Tensors{boxes}, {2, 3}, 0.25, 2, true));
  RECORD("roi_align_rotated", roi_align_rotated(maps, Tensors{turned}, 3));
  RECORD("multilevel_roi_align", multilevel_roi_align({maps, coarse}, rois, 3, {0.125, 0.0625}));
  RECORD("multilevel_roi_align, set",
         multilevel_roi_align({nhwc, coarse}, Tensors{turned}, 3, {0.25, 0.125}, 2, true,
                              {.canonical_scale = 40, .canonical_level = 3, .fmt = kCxcywha}));
  RECORD("roi_pool", roi_pool(nhwc, rois, {2, 3}, 0.25));
  RECORD("paste_masks", paste_masks(masks, boxes, {40, 50}));
  RECORD("paste_masks, set", paste_masks(masks, boxes, 40, {.threshold = 0.5, .aligned = true}));
  RECORD("ms_deform_attn", ms_deform_attn(value, {{2, 3}, {1, 4}}, points, points.select(-1, 0)));
  RECORD("deform_conv2d", deform_conv2d(nhwc, offset, weight, bias, {4, 5}, {1, 0}, {2, 1}, mask));

  RECORD("a bad value", nms(boxes, scores, -1));
  RECORD("a bad shape", roi_align(maps[0], rois, 3));
  RECORD("a bad index", roi_align(maps, rois.add(5), 3));
  RECORD("too large", box_iou(boxes[0].expand({1 << 28, 4}), boxes[0].expand({1 << 28, 4})));
  RECORD("no maps", multilevel_roi_align({}, rois, 3, {}));
  RECORD("no tensor", roi_align(none, rois, 3));
  RECORD("no second tensor", nms(boxes, none, 0.5));
  RECORD("no tensors", nms(none, none, 0.5));
  RECORD("sparse", roi_pool(maps.to_sparse(), rois, 3));
  RECORD("not rotated", roi_align_rotated(maps, rois, 3, 1, -1, true, kXyxy));

  const std::vector<char> saved = torch::jit::pickle_save(results);
  std::ofstream(arguments[4], std::ios::binary).write(saved.data(), std::ssize(saved));
}
