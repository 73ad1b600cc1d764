"""IoU, and each kind of NMS."""
