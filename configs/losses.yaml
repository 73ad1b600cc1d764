# RetinaNet's classification loss, for two 800x1344 images.
format_version: 1

focal_loss:
  focal:
    anchors: 400000
    classes: 80
    rows:
      - {speedup: &targets {cuda: {target: 5}, cpu: {target: 3}}}
      - {direction: bwd, speedup: *targets}
      - {dtype: bfloat16, speedup: *targets}
      - {dtype: bfloat16, direction: bwd, speedup: *targets}
