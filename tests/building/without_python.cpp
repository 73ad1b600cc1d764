// Opens the library that its first argument names, and calls some ops through LibTorch's dispatcher
// on the device that the second names. It prints a line for each: the result, or the exception.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/tensor.h>
#include <dlfcn.h>

#include <iostream>

namespace {

void call(const char* op, torch::jit::Stack stack) {
  try {
    c10::Dispatcher::singleton().findSchemaOrThrow(op, "").callBoxed(&stack);
    const at::Tensor result = stack[0].toTensor().flatten().cpu();
    for (int64_t i = 0; i < result.numel(); ++i) std::cout << result[i].item<double>() << ' ';
  } catch (const std::invalid_argument& error) {
    std::cout << "invalid_argument: " << error.what();
  } catch (const std::out_of_range& error) {
    std::cout << "out_of_range: " << error.what();
  } catch (const std::bad_alloc& error) {
    std::cout << "bad_alloc: " << error.what();
  }
  std::cout << '\n';
}

}  // namespace

int main(int /*count*/, char** arguments) {
  if (dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) == nullptr) {
    std::cerr << dlerror() << '\n';
    return 1;
  }
  const at::Device device(arguments[2]);
  const auto floats = [&](at::ArrayRef<float> values) { return at::tensor(values).to(device); };
  const c10::IValue none;

  const at::Tensor boxes = floats({0, 0, 4, 4, 0, 0, 4, 3, 8, 8, 9, 9}).view({3, 4});
  for (const double threshold : {0.5, -1.0}) {
    call("detection_ops::nms", {boxes, floats({0.8F, 0.9F, 0.7F}), none, threshold, none, 0, 0, 0});
  }

  const std::vector<at::Tensor> features = {floats({1, 2, 3, 4}).view({1, 1, 2, 2})};
  for (const float image : {0.0F, 5.0F}) {
    const std::vector<at::Tensor> rois = {floats({image, 0, 0, 1, 1}).view({1, 5})};
    call("detection_ops::roi_align",
         {features, 1, 1, false, rois, none, false, std::vector<double>{1}, 2, false, none, 0.0});
  }

  const at::Tensor half = floats({0.5F, 0.5F});
  const at::Tensor three = floats({3});
  call("detection_ops::ms_deform_attn",
       {features[0].view({1, 4, 1, 1}), none, std::vector<int64_t>{2, 2},
        half.view({1, 1, 1, 1, 1, 2}), three.view({1, 1, 1, 1, 1}), none});
  // A model's parameters require grad, which PyTorch's products must not see.
  call("detection_ops::deform_conv2d",
       {features[0], half.view({1, 2, 1, 1}), floats({2}).view({1, 1, 1, 1}).requires_grad_(),
        floats({1}).requires_grad_(), none, 2, 2, 0, 0, 1, 1, false});

  const at::Tensor many = boxes[0].expand({1 << 28, 4});
  call("detection_ops::box_iou", {many, many, 0, false});
}
