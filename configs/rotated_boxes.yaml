# Oriented detectors, as for aerial images. The boxes of one object share an angle, to about 6 degrees.
format_version: 1

rotated_iou:
  64x200k:  # objects against anchors, for matching
    image_size: [800, 1344]
    boxes: {count: 200064}
    rows: 64
    speedup: &iou {cpu: {target: 12, goal: 35}}
    time_us: {cuda: {target: 230, goal: 100}}

  2kx2k:
    image_size: [800, 1344]
    boxes: {count: 4000}
    rows: 2000
    speedup: *iou
    time_us: {cuda: {target: 130, goal: 65}}

# Ratios are our time over that of upright NMS.
rotated_nms:
  2k:
    image_size: [800, 1344]
    boxes: {count: 2000}
    iou_threshold: 0.5
    ratio: {cpu: {target: 20, goal: 7}}
    time_us: {cuda: {target: 180, goal: 95}}

  100k:
    image_size: [12649, 12649]
    boxes: {count: 100000, objects: 10000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5
    ratio: {cpu: {target: 5, goal: 2.5}}
    time_us: {cuda: {target: 2500, goal: 900}}

  1m:
    image_size: [40000, 40000]
    boxes: {count: 1000000, objects: 100000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5

  probiou-8k:
    image_size: [1024, 1024]
    boxes: {count: 8000, objects: 200, side: [12, 96], background: 0.1}
    iou_threshold: 0.7
    metric: probiou

  harbour-100k:
    harbour: {count: 100000, ships: 10000, aspect: 10}
    iou_threshold: 0.5

  harbour-10k:  # so long that every upright hull overlaps every other
    harbour: {count: 10000, ships: 1000, aspect: 2000}
    iou_threshold: 0.5
