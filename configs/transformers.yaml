# transformers' models with deformable attention, with random weights, after `accelerate` and as
# they come. These rows are skipped where transformers is not installed.
format_version: 1

model:
  deformable-detr inference: &large
    architecture: deformable_detr
    images: 2
    image_size: [800, 1344]
    autocast: {cuda: float16}
    speedup: {cuda: {target: 1.4}}

  deformable-detr with backward:
    <<: *large
    mode: training
    speedup: {cuda: {target: 1.6}}
    max_memory_share: {cuda: 0.5}

  grounding-dino inference:
    <<: *large
    architecture: grounding_dino
    speedup: {cuda: {target: 1}}

  mask2former inference:
    <<: *large
    architecture: mask2former
    speedup: {cuda: {target: 1}}

  rt-detr inference: &real_time
    architecture: rt_detr
    images: 2
    image_size: [640, 640]
    autocast: {cuda: float16}
    speedup: {cuda: {target: 1}}

  rt-detr-v2 inference:
    <<: *real_time
    architecture: rt_detr_v2

  d-fine inference:
    <<: *real_time
    architecture: d_fine
