"""Tiny configs."""

TINY = """\
pooling:
  pyramid:
    op: roi_align
    images: 2
    image_size: [256, 320]
    features: {channels: 5, strides: [8, 16, 32]}
    boxes: {count: 20}
    output_size: 3
    sampling_ratio: 2
    rows:
      - {layout: nhwc, dtype: bfloat16}
      - {direction: bwd}
  align:
    op: roi_align
    images: 2
    image_size: [64, 96]
    features: {channels: 40, strides: [4]}
    boxes: {count: 10, side: [8, 60]}
    output_size: [2, 3]
    aligned: true
  pool:
    op: roi_pool
    images: 1
    image_size: [70, 95]
    features: {channels: 3, strides: [8]}
    boxes: {count: 30, side: [8, 90]}
    output_size: 4
    rows: [{}, {direction: bwd, dtype: float64}]
nms:
  plain:
    image_size: [200, 200]
    boxes: {count: 600, side: [8, 60]}
    iou_threshold: 0.3
    speedup: {cpu: {target: 0.000001, goal: 2}, cuda: {target: 0.000001, goal: 2}}
  classes:
    image_size: [200, 200]
    boxes: {count: 200}
    classes: {count: 7}
    iou_threshold: 0.5
    speedup: {cpu: {target: 1000000}, cuda: {target: 1000000}}
  levels:
    image_size: [200, 200]
    boxes: [{count: 50}, {count: 30}]
    iou_threshold: 0.7
    speedup: {cuda: {target: 1}}
"""
BOX_OPS = """\
nms:
  identical: &small {shape: identical, image_size: [99, 99], boxes: {count: 60}, iou_threshold: 0.5}
  disjoint: {<<: *small, shape: disjoint}
  chain: {<<: *small, shape: chain}
  giants: {<<: *small, shape: giants}
  class-each: {<<: *small, shape: class-each}
  alone: {<<: *small, peers: false}
  soft: {<<: *small, shape: clustered, soft: gaussian, classes: {count: 3}}
  linear: {<<: *small, shape: clustered, soft: linear}
head:
  full: &head
    images: 2
    image_size: [200, 200]
    boxes: {count: 300}
    classes: 6
    score_threshold: 0.001
    iou_threshold: 0.5
    max_detections: 20
  roomy: {<<: *head, max_detections: 1000}
iou:
  pairs: {image_size: [200, 200], rows: {count: 7}, columns: {count: 40}}
"""
ROTATED_BOXES = """\
rotated_iou:
  pairs: {image_size: [200, 200], boxes: {count: 47}, rows: 7}
rotated_nms:
  clustered: &nms {image_size: [200, 200], boxes: {count: 300}, iou_threshold: 0.3}
  gaussian: {<<: *nms, metric: probiou}
  harbour: {harbour: {count: 200, ships: 20, aspect: 10}, iou_threshold: 0.5}
"""
ROTATED_POOLING = """\
rotated_pooling:
  adaptive: &rotated
    images: 2
    image_size: [64, 96]
    features: {channels: 20, strides: [4]}
    boxes: {count: 10, side: [8, 60]}
    output_size: [2, 3]
    aligned: true
    rows: [{}, {direction: bwd, layout: nhwc, dtype: float64}]
  fixed: {<<: *rotated, sampling_ratio: 2, aligned: false, rows: [{dtype: bfloat16}]}
"""
PASTE = """\
paste:
  values: &paste {image_size: [40, 61], boxes: {count: 6, side: [8, 40]}, max_fills: 1000000}
  booleans: {<<: *paste, threshold: 0.5, max_fills: 0.000001}
"""
CLIFFS = """\
pooling:
  cells: &cells
    op: roi_align
    images: 9
    image_size: [40, 50]
    features: {channels: 2, strides: [1]}
    scattered: {count: 30, side: [2, 20]}
    output_size: 3
    rows: [{direction: bwd}]
  maxima: {<<: *cells, op: roi_pool, rows: [{}, {direction: bwd}]}
nms:
  spectrogram: &elongated
    shape: spectrogram
    image_size: [8, 4096]
    boxes: {count: 600}
    iou_threshold: 0.5
    peers: false
    ratio: {cpu: {target: 1000000, goal: 2}, cuda: {target: 1000000, goal: 2}}
  lines: {<<: *elongated, shape: lines}
  batch: {images: 3, image_size: [99, 99], boxes: [{count: 20}, {count: 9}], iou_threshold: 0.5}
merge:
  union: &merge
    image_size: [200, 200]
    boxes: {count: 200, side: [8, 60]}
    iou_threshold: 0.3
    ratio: {cpu: {target: 0.000001}, cuda: {target: 0.000001}}
  weighted: {<<: *merge, method: weighted}
head:
  crowded:
    images: 2
    image_size: [200, 200]
    boxes: {count: 100}
    classes: 6
    passing: 200
    pre_nms_top_k: 50
    iou_threshold: 0.5
    max_detections: 70
    ratio: {cpu: {target: 1000000}, cuda: {target: 1000000}}
paste:
  aligned: &paste {image_size: [40, 61], boxes: {count: 4, side: [8, 40]}, aligned: true}
  aligned bwd: {<<: *paste, direction: bwd}
  snapped bwd: {<<: *paste, direction: bwd, aligned: false}
"""
MODELS = """\
model:
  masks: {architecture: maskrcnn_resnet50_fpn, images: 1, image_size: [32, 40], candidates: 4}
  training:
    architecture: fasterrcnn_mobilenet_v3_large_320_fpn
    images: 2
    image_size: [64, 80]
    mode: training
"""
ONE_GRAPH = """\
model:
  fcos:
    architecture: fcos_resnet50_fpn
    images: 1
    image_size: [32, 40]
    candidates: 20
    mode: one graph
"""
