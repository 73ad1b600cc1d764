// Runs the Mask R-CNN of export.py on an image, with no Python.
//
//   detect model.pt2 photo.ppm [crops.ppm]
//
// It prints a line for each object, best first, and can save a strip of the objects' pictures.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <detection_ops/ops.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <iostream>

#include "ppm.h"

namespace ops = detection_ops;

namespace {

constexpr double kDuplicateIou = 0.7;
constexpr int64_t kCropSide = 64;

struct Objects {
  at::Tensor boxes, scores, labels, masks;

  Objects select(const at::Tensor& rows) const {
    return {boxes.index_select(0, rows), scores.index_select(0, rows), labels.index_select(0, rows),
            masks.index_select(0, rows)};
  }
};

class MaskRcnn {
 public:
  explicit MaskRcnn(const std::string& path) : package_(path), notes_(package_.get_metadata()) {
    if (!notes_.contains("height")) throw std::runtime_error(path + " is not from export.py");
  }

  at::Device device() const { return {notes_.at("AOTI_DEVICE_KEY")}; }

  // `image` is [1, 3, H, W], and the boxes are in its pixels.
  Objects operator()(const at::Tensor& image) {
    // The model takes one size. The image is scaled to fit it, and then padded.
    const int64_t rows = std::stoll(notes_.at("height")), columns = std::stoll(notes_.at("width"));
    const int64_t height = std::clamp<int64_t>(image.size(2) * columns / image.size(3), 1, rows);
    const int64_t width = std::clamp<int64_t>(image.size(3) * rows / image.size(2), 1, columns);
    const at::Tensor scaled = at::upsample_bilinear2d(image, {height, width}, false);
    const at::Tensor padded = at::constant_pad_nd(scaled, {0, columns - width, 0, rows - height});
    const at::Tensor size = at::tensor({height, width}).to(device()).unsqueeze(0);

    // The results have fixed shapes, and the last one says how many rows are not padding.
    const std::vector<at::Tensor> results = package_.run({padded.contiguous(), size});
    const auto count = results.at(4).item<int64_t>();
    const auto field = [&](size_t index) { return results[index][0].narrow(0, 0, count); };
    const at::Tensor growth = at::tensor({image.size(3), image.size(2)}).to(device());
    return {field(0).mul(growth.div(size[0].flip(0)).repeat(2)), field(1), field(2), field(3)};
  }

 private:
  torch::inductor::AOTIModelPackageLoader package_;
  std::unordered_map<std::string, std::string> notes_;
};

void print(const Objects& objects, const at::Tensor& areas) {
  const at::Tensor boxes = objects.boxes.cpu();
  std::cout << "label score x1 y1 x2 y2 pixels\n";
  for (int64_t row = 0; row < boxes.size(0); ++row) {
    std::cout << objects.labels[row].item<int64_t>() << ' ' << objects.scores[row].item<float>();
    for (const at::Tensor& side : boxes[row].unbind()) std::cout << ' ' << side.item<float>();
    std::cout << ' ' << areas[row].item<int64_t>() << '\n';
  }
}

void run(const std::vector<std::string>& paths) {
  MaskRcnn model(paths[0]);
  const at::Tensor image = read_ppm(paths[1]).unsqueeze(0).to(model.device());
  const Objects found = model(image);

  // The model suppresses duplicates within a class, so one object may still have two labels.
  const Objects objects = found.select(ops::nms(found.boxes, found.scores, kDuplicateIou));
  const at::Tensor masks = ops::paste_masks(objects.masks, objects.boxes,
                                            {image.size(2), image.size(3)}, {.threshold = 0.5});
  print(objects, masks.flatten(1).sum(1));

  if (paths.size() > 2 && objects.boxes.size(0) > 0) {
    const at::Tensor crops = ops::roi_align(image, std::vector{objects.boxes}, kCropSide,
                                            /*spatial_scale=*/1, /*sampling_ratio=*/-1,
                                            /*aligned=*/true);
    write_ppm(paths[2], crops.permute({1, 2, 0, 3}).flatten(2));
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3 && count != 4) {
    std::cerr << "usage: detect model.pt2 photo.ppm [crops.ppm]\n";
    return 2;
  }
  try {
    run({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
