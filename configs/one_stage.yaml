# RetinaNet, FCOS and YOLO: class-wise NMS over the candidates that pass the score cut.
format_version: 1

nms:
  classes-5k:
    image_size: [800, 1344]
    boxes: {count: 5000}
    classes: {count: 80, confusion: 0.5}
    iou_threshold: 0.5
    speedup: {cuda: {target: 8, goal: 20}, cpu: {target: 8, goal: 30}}

  classes-30k:
    image_size: [800, 1344]
    boxes: {count: 30000}
    classes: {count: 80, confusion: 0.5}
    iou_threshold: 0.5
    speedup: {cuda: {target: 40, goal: 150}}
