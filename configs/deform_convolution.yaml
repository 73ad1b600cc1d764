# The modulated 3x3 convolutions of a ResNet's stages, for two 800x1344 images.
format_version: 1

convolution:
  c3: &c3
    images: 2
    channels: 128
    map_size: [100, 168]
    rows:
      - &forward
        speedup: {cuda: {target: 1.4, goal: 1.9}, cpu: {target: 4, goal: 7}}
      - &backward
        direction: bwd
        speedup: {cuda: {target: 3.5, goal: 6}, cpu: {target: 12, goal: 20}}
      - &half_forward
        dtype: float16
        speedup: {cuda: {target: 2, goal: 4}}
      - &half_backward
        dtype: float16
        direction: bwd
        speedup: {cuda: {target: 5, goal: 10}}
      - {<<: *forward, layout: nhwc}
      - {<<: *backward, layout: nhwc}
      - {<<: *half_forward, layout: nhwc}
      - {<<: *half_backward, layout: nhwc}
  c3-uniform:
    <<: *c3
    samples: uniform
    rows: &no_slower
      - {speedup: &both {cpu: {target: 1}, cuda: {target: 1}}}
      - {direction: bwd, speedup: *both}
      - {dtype: float16, speedup: {cuda: {target: 1}}}
      - {dtype: float16, direction: bwd, speedup: {cuda: {target: 1}}}
  c4:
    images: 2
    channels: 256
    map_size: [50, 84]
    rows: *no_slower
