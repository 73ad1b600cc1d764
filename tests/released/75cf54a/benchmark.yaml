# Every section and key. benchmark.json is this release's result for it, from
# python benchmarks/run.py benchmark.yaml --device cpu --all --threads 1 --seed 3 \
#     --seconds 0 --turn 0 --min-repeats 2 --json benchmark.json
format_version: 1

pooling:
  pyramid:
    op: roi_align
    images: 2
    image_size: [128, 160]
    features: {channels: 5, strides: [4, 8, 16, 32], values: binary}
    pool_from: [8, 16]
    boxes: {count: 12, objects: 3, side: [10, 120.5], background: 0.25, jitter: 0.1}
    output_size: 3
    sampling_ratio: 2
    rows:
      - layout: nhwc
        dtype: bfloat16
        direction: fwd
        speedup: &both {cpu: {target: 0.5, goal: 2}, cuda: {target: 3, goal: 4.5}}
      - {layout: nchw, dtype: float64, direction: bwd}
      - {dtype: float16, speedup: {cuda: {target: 2}}}
  aligned:
    op: roi_align
    images: 1
    image_size: [64, 96]
    features: {channels: 4, strides: [4], values: normal}
    boxes: {count: 10, side: [8, 60]}
    output_size: [2, 3]
    sampling_ratio: -1
    aligned: yes
  pool:
    op: roi_pool
    images: 1
    image_size: [70, 95]
    features: {channels: 3, strides: [8]}
    boxes: {count: 30, side: [8, 90]}
    output_size: 4
    rows: [{dtype: float32}, {direction: bwd}]

nms:
  plain: &plain
    image_size: [200, 200]
    boxes: {count: 100, side: [8, 60]}
    iou_threshold: 0.3
    speedup: *both
  classes: {<<: *plain, classes: {count: 7, confusion: 0.25}, shape: clustered}
  levels: {<<: *plain, boxes: [{count: 50}, {count: 30, side: [4, 20]}]}
  chain: {<<: *plain, shape: chain, peers: false}
  soft: {<<: *plain, soft: linear}

head:
  yolo:
    images: 2
    image_size: [200, 200]
    boxes: {count: 1_00}
    classes: 6
    score_threshold: 1.0e-3
    iou_threshold: 0.5
    max_detections: 20
    live: 0.3
    speedup: {cpu: {target: 1000000}}

iou:
  pairs:
    image_size: [200, 200]
    rows: {count: 7}
    columns: {count: 40, background: 1}
    speedup: *both

paste:
  booleans: &paste
    image_size: [40, 61]
    boxes: {count: 6, side: [8, 40]}
    mask_size: 14
    threshold: 0.5
    max_fills: 1000
    speedup: *both
  values: {<<: *paste, threshold: null}

model:
  small inference: &model
    architecture: fasterrcnn_mobilenet_v3_large_320_fpn
    images: 1
    image_size: [64, 80]
    mode: inference
    autocast: {cuda: float16}
    candidates: 4
    speedup: *both
  small training: {<<: *model, images: 2, mode: training, objects: 2}
