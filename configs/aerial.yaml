# Aerial and satellite scenes: the detections of all tiles, merged. Many small, sparse objects.
format_version: 1

nms:
  aerial-100k:
    image_size: [12649, 12649]  # a box for every 40 x 40 pixels
    boxes: {count: 100000, objects: 10000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5
    speedup: {cuda: {target: 200}, cpu: {target: 300}}

  aerial-1m:
    image_size: [40000, 40000]
    boxes: {count: 1000000, objects: 100000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5
    peers: false  # their time, or their memory, is quadratic

merge:
  aerial-100k union: &merge
    image_size: [12649, 12649]
    boxes: {count: 100000, objects: 10000, side: [12, 96], background: 0.1}
    iou_threshold: 0.5
    method: union
    ratio: {cuda: {target: 2}, cpu: {target: 2}}  # our time over that of our NMS

  aerial-100k weighted: {<<: *merge, method: weighted}
