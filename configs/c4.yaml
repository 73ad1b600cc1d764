# Faster R-CNN on ResNet's fourth stage: one deep, coarse map.
format_version: 1

pooling:
  c4:
    op: roi_align
    images: 2
    image_size: [800, 1344]
    features: {channels: 1024, strides: [16]}
    boxes: {count: 512}
    output_size: 14
    sampling_ratio: 0  # as many samples as the ROI's size calls for
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 3.5, goal: 7}, cpu: {target: 6, goal: 16}}
      - layout: nhwc
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 6, goal: 9}, cpu: {target: 6, goal: 22}}
      - layout: nchw
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 4, goal: 10}}
        kernel_goal_us: 800
      - layout: nhwc
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 5, goal: 12}}

nms:
  rpn-12k:  # the proposals of one image in training
    image_size: [800, 1344]
    boxes: {count: 12000}
    iou_threshold: 0.7
    speedup: {cuda: {target: 5, goal: 12}, cpu: {target: 8, goal: 20}}
