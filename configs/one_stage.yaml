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

  soft-classes-5k:
    image_size: [800, 1344]
    boxes: {count: 5000}
    classes: {count: 80, confusion: 0.5}
    iou_threshold: 0.3
    soft: gaussian
    speedup: {cuda: {target: 20}, cpu: {target: 20}}

# YOLO's output for 640 x 640 images: as served, and as evaluated.
head:
  b1 score>0.25: &yolo
    images: 1
    image_size: [640, 640]
    boxes: {count: 8400, objects: 12, side: [12, 400], background: 0}
    classes: 80
    score_threshold: 0.25
    iou_threshold: 0.6
    max_detections: 300
    speedup: {cuda: {target: 5}}
    kernel_goal_us: 20

  b32 score>0.25:
    <<: *yolo
    images: 32
    speedup: {cuda: {target: 60}}
    kernel_goal_us: null

  b32 score>0.001:
    <<: *yolo
    images: 32
    score_threshold: 0.001
    speedup: {cuda: {target: 200}, cpu: {target: 40}}
    kernel_goal_us: 75
