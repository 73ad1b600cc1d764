# The second stage of an oriented detector. Each box has an angle of its own.
# A speed-up is over torchvision's upright ROIAlign of the same boxes, before they were turned.
format_version: 1

rotated_pooling:
  p3:  # as in fpn.yaml
    images: 2
    image_size: [800, 1344]
    features: {channels: 256, strides: [4, 8, 16, 32]}
    pool_from: [8]
    boxes: {count: 512, side: [32, 224]}
    output_size: 7
    sampling_ratio: 2
    aligned: true
    rows:
      - &forward
        layout: nchw
        direction: fwd
        speedup: {cpu: {target: 8, goal: 15}}
        time_us: {cuda: {target: 220, goal: 130}}
      - &backward
        layout: nchw
        direction: bwd
        speedup: {cpu: {target: 15, goal: 35}}
        time_us: {cuda: {target: 700, goal: 380}}
      - {<<: *forward, layout: nhwc}
      - {<<: *backward, layout: nhwc}
