# Multi-scale deformable attention, with 8 heads of 32 channels and 4 points on each level.
# A speed-up is over grid_sample. Times are for the H100.
format_version: 1

attention:
  encoder: &encoder  # Deformable DETR's, for two 800x1344 images
    images: 2
    levels: [[100, 168], [50, 84], [25, 42], [13, 21]]
    rows:
      - time_us: {cuda: {target: 280, goal: 170}}
        speedup: {cpu: {target: 10, goal: 25}}
      - direction: bwd
        time_us: {cuda: {target: 1450, goal: 750}}
        speedup: {cpu: {target: 6, goal: 15}}
      - dtype: float16
        time_us: {cuda: {target: 210, goal: 125}}
      - dtype: float16
        direction: bwd
        time_us: {cuda: {target: 1450, goal: 650}}
  decoder:  # RT-DETR's, for eight 640x640 images
    images: 8
    levels: [[80, 80], [40, 40], [20, 20]]
    queries: 300
    rows:
      - time_us: {cuda: {target: 65, goal: 48}}
        speedup: {cpu: {target: 5, goal: 15}}
      - direction: bwd
        time_us: {cuda: {target: 290, goal: 220}}
        speedup: &no_slower {cpu: {target: 1}, cuda: {target: 1}}
  encoder-uniform:
    <<: *encoder
    samples: uniform
    rows:
      - {speedup: *no_slower}
      - {direction: bwd, speedup: *no_slower}
      - {dtype: float16, speedup: {cuda: {target: 1}}}
      - {dtype: float16, direction: bwd, speedup: {cuda: {target: 1}}}
