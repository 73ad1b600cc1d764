# Aerial and satellite scenes: the detections of all tiles, merged. Many small, sparse objects.
format_version: 1

nms:
  aerial-100k:
    image_size: [12649, 12649]  # a box for every 40 x 40 pixels
    boxes: {count: 100000, objects: 10000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5
    speedup: {cuda: {target: 10, goal: 200}, cpu: {target: 10, goal: 300}}
