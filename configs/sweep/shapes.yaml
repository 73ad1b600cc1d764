# A sample of the shapes that users pass. Each point changes one or two things about `base`, and
# its target is torchvision's speed.
format_version: 1

pooling:
  base: &base
    op: roi_align
    images: 2
    image_size: [640, 640]
    features: {channels: 80, strides: [8]}
    boxes: {count: 100}
    output_size: 7
    sampling_ratio: 2
    rows:
      - {speedup: &no-slower {cuda: {target: 1}, cpu: {target: 1}}}
      - {direction: bwd, speedup: *no-slower}
      - {layout: nhwc, speedup: *no-slower}
      - {layout: nhwc, direction: bwd, speedup: *no-slower}

  channels-1: {<<: *base, features: {channels: 1, strides: [8]}}
  channels-3: {<<: *base, features: {channels: 3, strides: [8]}}
  channels-256: {<<: *base, features: {channels: 256, strides: [8]}}
  channels-490: {<<: *base, features: {channels: 490, strides: [16]}}
  channels-2048: {<<: *base, features: {channels: 2048, strides: [32]}}
  crops: {<<: *base, features: {channels: 3, strides: [1]}, output_size: 28, sampling_ratio: 0}

  rois-0: {<<: *base, boxes: {count: 0}}
  rois-1: {<<: *base, images: 1, boxes: {count: 1}}
  rois-20: {<<: *base, boxes: {count: 10}}
  rois-2k: {<<: *base, boxes: {count: 1000}}
  rois-20k: {<<: *base, boxes: {count: 10000}}
  rois-20k-channels-1: {<<: *base, boxes: {count: 10000}, features: {channels: 1, strides: [8]}}

  batch-1: {<<: *base, images: 1}
  batch-10: {<<: *base, images: 10}
  batch-16: {<<: *base, images: 16}

  bins-1x1: {<<: *base, output_size: 1}
  bins-1x1-adaptive: {<<: *base, output_size: 1, sampling_ratio: 0}
  bins-14x14: {<<: *base, output_size: 14}
  bins-28x28: {<<: *base, output_size: 28, aligned: true}
  bins-8x32: {<<: *base, output_size: [8, 32], sampling_ratio: 0}

  tiny: {<<: *base, boxes: {count: 100, side: [1, 8]}}
  huge: {<<: *base, boxes: {count: 100, side: [600, 1200]}}
  huge-adaptive: {<<: *base, boxes: {count: 100, side: [600, 1200]}, sampling_ratio: 0}
  coincident: {<<: *base, boxes: {count: 500, objects: 1, background: 0, jitter: 0, side: [90, 90]}}

  pool: &pool {<<: *base, op: roi_pool, sampling_ratio: 0}
  pool-channels-3: {<<: *pool, features: {channels: 3, strides: [8]}}
  pool-channels-490: {<<: *pool, features: {channels: 490, strides: [16]}}
  pool-rois-1: {<<: *pool, images: 1, boxes: {count: 1}}
  pool-rois-20k: {<<: *pool, boxes: {count: 10000}}
  pool-bins-1x1: {<<: *pool, output_size: 1}
  pool-bins-28x28: {<<: *pool, output_size: 28}
  pool-tiny: {<<: *pool, boxes: {count: 100, side: [1, 8]}}
  pool-huge: {<<: *pool, boxes: {count: 100, side: [600, 1200]}}
  pool-coincident: {<<: *pool, boxes: {count: 500, objects: 1, background: 0, jitter: 0, side: [90, 90]}}

nms:
  boxes-0: &nms
    image_size: [800, 1344]
    boxes: {count: 0}
    iou_threshold: 0.5
    speedup: *no-slower
  boxes-10: {<<: *nms, boxes: {count: 10}}
  boxes-200: {<<: *nms, boxes: {count: 200}}
  boxes-2k: {<<: *nms, boxes: {count: 2000}}
  boxes-20k: {<<: *nms, boxes: {count: 20000}}
  boxes-200k: {<<: *nms, boxes: {count: 200000}}
  grouped-10: {<<: *nms, boxes: {count: 10}, classes: {count: 80}}
  grouped-20k: {<<: *nms, boxes: {count: 20000}, classes: {count: 80}}
  grouped-200k: {<<: *nms, boxes: {count: 200000}, classes: {count: 80}}
