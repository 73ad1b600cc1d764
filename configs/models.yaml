# torchvision's detectors as a whole, with random weights, after `accelerate` or as one CUDA graph,
# and as they come.
format_version: 1

model:
  fasterrcnn inference: &detector
    architecture: fasterrcnn_resnet50_fpn
    images: 2
    image_size: [800, 1333]
    autocast: {cuda: float16}
    candidates: 1000
    speedup: {cuda: {target: 1.7}}

  maskrcnn inference:
    <<: *detector
    architecture: maskrcnn_resnet50_fpn
    speedup: {cuda: {target: 7}}

  fasterrcnn one graph:
    <<: *detector
    mode: one graph
    speedup: {cuda: {target: 3, goal: 4}}

  maskrcnn one graph:
    <<: *detector
    architecture: maskrcnn_resnet50_fpn
    mode: one graph
    speedup: {cuda: {target: 13, goal: 17}}

  maskrcnn training step:
    <<: *detector
    architecture: maskrcnn_resnet50_fpn
    mode: training
    objects: 8
    speedup: {cuda: {target: 1.2}}

  keypointrcnn inference:
    <<: *detector
    architecture: keypointrcnn_resnet50_fpn
    speedup: {cuda: {target: 1}}

  retinanet inference:
    <<: *detector
    architecture: retinanet_resnet50_fpn
    speedup: {cuda: {target: 1}}

  fcos inference:
    <<: *detector
    architecture: fcos_resnet50_fpn
    speedup: {cuda: {target: 1}}

  ssd inference:
    <<: *detector
    architecture: ssd300_vgg16
    speedup: {cuda: {target: 1}}

# Mask R-CNN's last step, for one image's detections.
paste:
  100 masks: &masks
    image_size: [800, 1344]
    boxes: {count: 100}
    max_fills: 2
    speedup: {cuda: {target: 1}, cpu: {target: 1}}

  100 masks>0.5:
    <<: *masks
    threshold: 0.5

  100 masks aligned:
    <<: *masks
    aligned: true
