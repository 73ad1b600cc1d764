# Faster and Mask R-CNN on a feature pyramid.
# A speed-up is torchvision's time over ours: `target` must hold, and `goal` is what tuning aims at.
# `kernel_goal_us` is a goal for the sum of a call's kernels on an H100.
format_version: 1

pooling:
  fpn-box:  # the box head
    op: roi_align
    images: 2
    image_size: [800, 1344]
    features: {channels: 256, strides: [4, 8, 16, 32]}
    boxes: {count: 1000}
    output_size: 7
    sampling_ratio: 2
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 3, goal: 7}, cpu: {target: 6, goal: 14}}
        kernel_goal_us: 140
      - layout: nchw
        dtype: bfloat16
        direction: fwd
        kernel_goal_us: 100
      - layout: nhwc
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 8, goal: 14}, cpu: {target: 12, goal: 30}}
      - layout: nhwc
        dtype: bfloat16
        direction: fwd
        speedup: {cuda: {target: 10, goal: 20}}
        kernel_goal_us: 54
      - layout: nchw
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 4, goal: 9}, cpu: {target: 12, goal: 35}}
        kernel_goal_us: 210
      - layout: nchw
        dtype: bfloat16
        direction: bwd
        kernel_goal_us: 170
      - layout: nhwc
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 4, goal: 8}, cpu: {target: 15, goal: 45}}
      - layout: nhwc
        dtype: bfloat16
        direction: bwd
        speedup: {cuda: {target: 6, goal: 13}}
        kernel_goal_us: 105

  fpn-mask:  # the mask head, which sees only foreground boxes
    op: roi_align
    images: 2
    image_size: [800, 1344]
    features: {channels: 256, strides: [4, 8, 16, 32]}
    boxes: {count: 128, background: 0}
    output_size: 14
    sampling_ratio: 2
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 4, goal: 10}}
      - layout: nchw
        dtype: bfloat16
        direction: fwd
        kernel_goal_us: 36
      - layout: nhwc
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 9, goal: 18}}
      - layout: nchw
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 2, goal: 4.5}}
      - layout: nchw
        dtype: bfloat16
        direction: bwd
        kernel_goal_us: 90
      - layout: nhwc
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 2.5, goal: 5}}

  p3:  # one level of the pyramid, through plain roi_align
    op: roi_align
    images: 2
    image_size: [800, 1344]
    features: {channels: 256, strides: [4, 8, 16, 32]}
    pool_from: [8]
    boxes: {count: 512, side: [32, 224]}
    output_size: 7
    sampling_ratio: 2
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 1.5, goal: 3.3}, cpu: {target: 8, goal: 20}}
      - layout: nhwc
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 3.5, goal: 6}, cpu: {target: 12, goal: 28}}
      - layout: nchw
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 3.5, goal: 6.5}}
      - layout: nhwc
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 4, goal: 7}}

  mask-target:  # ground-truth masks cropped for the mask loss: one channel at full size
    op: roi_align
    images: 16
    image_size: [800, 1344]
    features: {channels: 1, strides: [1], values: binary}
    boxes: {count: 8, background: 0}
    output_size: 28
    sampling_ratio: 0
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 1.2, goal: 3}, cpu: {target: 3, goal: 10}}

nms:
  rpn-1k:  # one level's proposals at inference
    image_size: [800, 1344]
    boxes: {count: 1000}
    iou_threshold: 0.7
    speedup: {cuda: {target: 4, goal: 7}}

  rpn-2k:  # one level's proposals in training
    image_size: [800, 1344]
    boxes: {count: 2000}
    iou_threshold: 0.7
    speedup: {cuda: {target: 5, goal: 9}, cpu: {target: 6, goal: 12}}

  rpn-levels:  # all five levels in one call, a group each
    image_size: [800, 1344]
    boxes: &levels
      - {count: 2000, side: [16, 48]}
      - {count: 2000, side: [32, 96]}
      - {count: 2000, side: [64, 192]}
      - {count: 2000, side: [128, 384]}
      - {count: 819, side: [256, 768]}
    iou_threshold: 0.7
    speedup: {cuda: {target: 10, goal: 30}}

  rpn-levels b12:  # a batch in one call, with a group for each level of each image
    images: 12
    image_size: [800, 1344]
    boxes: *levels
    iou_threshold: 0.7
    kernel_goal_us: 150

# Objects against all the anchors of one image, for matching.
iou:
  anchors:
    image_size: [800, 1344]
    rows: {count: 100, background: 1}
    columns: {count: 268569, background: 1}
    speedup: {cuda: {target: 8}, cpu: {target: 8}}
