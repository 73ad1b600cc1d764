# Shapes that reach the kernel variants which shapes.yaml leaves out, for `benchmarks.variants`.
format_version: 1

pooling:
  thumbnails: &thumbnails
    op: roi_align
    images: 2
    image_size: [640, 640]
    features: {channels: 3, strides: [16]}
    boxes: {count: 20000}
    output_size: 3
    sampling_ratio: 2
    rows:
      - {}
      - {direction: bwd}
      - {layout: nhwc}
      - {layout: nhwc, direction: bwd}
      - {dtype: bfloat16}
      - {dtype: bfloat16, direction: bwd}
  tall-map:
    <<: *thumbnails
    images: 1
    image_size: [4096, 2048]
    features: {channels: 64, strides: [4]}
    boxes: {count: 8000, objects: 2000, side: [16, 96]}
    output_size: 7

nms:
  boxes-500: &nms
    image_size: [800, 1344]
    boxes: {count: 500}
    iou_threshold: 0.5
  boxes-8k: {<<: *nms, boxes: {count: 8000}}
  boxes-50k: {<<: *nms, boxes: {count: 50000}}
  grouped-8k: {<<: *nms, boxes: {count: 8000}, classes: {count: 80}}
