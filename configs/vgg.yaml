# Fast and Faster R-CNN on VGG-16, which pool with ROIPool.
format_version: 1

pooling:
  vgg:
    op: roi_pool
    images: 2
    image_size: [800, 1344]
    features: {channels: 512, strides: [16]}
    boxes: {count: 1000}
    output_size: 7
    rows:
      - layout: nchw
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 1.2, goal: 3}, cpu: {target: 4, goal: 12}}
      - layout: nhwc
        dtype: float32
        direction: fwd
        speedup: {cuda: {target: 2, goal: 4}}
      - layout: nchw
        dtype: float32
        direction: bwd
        speedup: {cuda: {target: 1, goal: 1.8}, cpu: {target: 2, goal: 5}}
        kernel_goal_us: 230
