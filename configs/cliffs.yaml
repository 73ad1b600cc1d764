# Ordinary inputs, a step away from a detector's, on which a method can fall off a cliff.
# A speed-up of 0.5 allows twice torchvision's time. A ratio is our time over a yardstick's.
format_version: 1

pooling:
  photos align: &photos  # a few crops from each of a batch of photographs
    op: roi_align
    images: 8
    image_size: [1080, 1920]
    features: {channels: 3, strides: [1]}
    scattered: {count: 64, side: [30, 400]}
    output_size: 28
    sampling_ratio: 2
    rows:
      - {speedup: &within-twice {cuda: {target: 0.5}, cpu: {target: 0.5}}}
      - {direction: bwd, speedup: {cuda: {target: 0.5, goal: 1}, cpu: {target: 0.5}}}
  photos pool: {<<: *photos, op: roi_pool, sampling_ratio: 0}

  masks align: &masks  # about one crop from each of many full-size masks
    <<: *photos
    images: 50
    image_size: [800, 1333]
    features: {channels: 1, strides: [1]}
  masks pool: {<<: *masks, op: roi_pool, sampling_ratio: 0}

  crops align: &crops  # a classifier's inputs, from one photograph
    <<: *photos
    images: 1
    scattered: {count: 16, side: [50, 400]}
    output_size: 224
    rows:
      - {speedup: *within-twice}
      - {direction: bwd, speedup: *within-twice}
  crops pool: {<<: *crops, op: roi_pool, sampling_ratio: 0}

  slide align: &slide  # the cells of a whole slide
    op: roi_align
    images: 1
    image_size: [3240, 3240]
    features: {channels: 32, strides: [1]}
    scattered: {count: 200000, side: [4, 16]}
    output_size: 7
    sampling_ratio: 2
    rows:
      - {speedup: {cuda: {target: 0.5}}}
      - {direction: bwd, speedup: {cuda: {target: 2, goal: 6}}}
  slide pool:
    <<: *slide
    op: roi_pool
    sampling_ratio: 0
    rows:
      - {speedup: {cuda: {target: 0.5}}}
      - {direction: bwd, speedup: {cuda: {target: 1, goal: 2.5}}}

  points align: &points  # one value at each of many points
    op: roi_align
    images: 1
    image_size: [1000, 1000]
    features: {channels: 1, strides: [1]}
    scattered: {count: 100000, side: [2, 6]}
    output_size: 1
    sampling_ratio: 1
    rows:
      - {speedup: {cuda: {target: 0.5}, cpu: {target: 1, goal: 2}}}
      - {direction: bwd, speedup: {cuda: {target: 0.5}, cpu: {target: 0.6667, goal: 1}}}
  points pool:
    <<: *points
    op: roi_pool
    sampling_ratio: 0
    rows:
      - {speedup: *within-twice}
      - {direction: bwd, speedup: {cuda: {target: 0.5}, cpu: {target: 0.3334, goal: 0.6667}}}

# The yardstick is our NMS of the same boxes, scaled to squares.
nms:
  spectrogram: &elongated
    shape: spectrogram
    image_size: [8100, 5000]  # hertz by seconds, which the shape itself sets
    boxes: {count: 100000}
    iou_threshold: 0.5
    peers: false
    ratio: {cuda: &as-squares {target: 1.5, goal: 1.2}, cpu: *as-squares}

  lines:  # page-wide, and 2 to 5 pixels high
    <<: *elongated
    shape: lines
    image_size: [131072, 131072]
    boxes: {count: 100000}

head:
  coco-34k: &crowded  # a low score cut
    images: 1
    image_size: [800, 1344]
    boxes: {count: 8400}
    classes: 80
    passing: 34000
    pre_nms_top_k: 1000
    iou_threshold: 0.5
    max_detections: 300
    speedup: {cuda: {target: 5, goal: 9}, cpu: {target: 0.5}}

  lvis-34k:
    <<: *crowded
    boxes: {count: 33600}
    classes: 1203
    speedup: {cuda: {target: 2.5, goal: 6}, cpu: {target: 0.5}}

  keep-300k:  # every box is kept. The yardstick is our batched_nms
    shape: disjoint
    images: 1
    image_size: [6600, 6600]
    boxes: {count: 300000}
    classes: 1
    live: 1
    score_threshold: 0
    iou_threshold: 0.5
    max_detections: 300000
    peers: false
    ratio: {cuda: {target: 3}, cpu: {target: 3}}

paste:
  20 masks bwd:
    image_size: [800, 800]
    boxes: {count: 20}
    direction: bwd
    speedup: {cuda: {target: 1}, cpu: {target: 3, goal: 10}}

model:
  retinanet-lvis inference:
    architecture: retinanet_resnet50_fpn
    classes: 1203
    images: 2
    image_size: [800, 1333]
    autocast: {cuda: float16}
    candidates: 100000
    speedup: {cuda: {target: 1}}
