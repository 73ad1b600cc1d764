"""Times the exported YOLO recipe in ONNX Runtime, beside the usual max, filter and NMS.

usage: python -m tests.deployment.time_yolo
"""

import statistics
import time

import onnxruntime
import torch
import torchvision

import detection_ops as ops
from tests.support.models import Calling


def recipe(output):
    rows = output.transpose(1, 2)
    options = {"score_threshold": 0.25, "iou_threshold": 0.6, "max_detections": 300}
    found = ops.multiclass_nms(
        rows[..., :4], rows[..., 4:], box_format="cxcywh", multi_label=False, **options
    )
    return tuple(found)


def suppressed(boxes, scores, labels):
    passed = scores > 0.25
    boxes = torchvision.ops.box_convert(boxes[passed], "cxcywh", "xyxy")
    scores, labels = scores[passed], labels[passed]
    kept = torchvision.ops.nms(boxes + labels[:, None] * 4096.0, scores, 0.6)[:300]
    return boxes[kept], scores[kept], labels[kept]


def usual(output):
    rows = output[0].T
    return suppressed(rows[:, :4], *rows[:, 4:].max(1))


def usual_untransposed(output):
    return suppressed(output[0, :4].T, *output[0, 4:].max(0))


def head(candidates):
    """[1, 4 + 80, 8400], with five candidates on each object."""
    output = torch.rand(1, 84, 8400) / 100
    output[:, :2], output[:, 2:4] = torch.rand(2, 8400) * 640, torch.rand(2, 8400) * 100 + 20
    rows, objects = torch.randperm(8400)[:candidates], torch.arange(candidates) // 5
    output[0, :4, rows] = output[0, :4, objects] + torch.randn(4, candidates) * 3
    output[0, 4 + objects % 80, rows] = torch.rand(candidates) * 0.7 + 0.3
    return output


def main():
    torch.manual_seed(0)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {}
    for function in (recipe, usual, usual_untransposed):
        program = torch.onnx.export(Calling(function).eval(), ([head(100)],), verbose=False)
        model = program.model_proto.SerializeToString()
        sessions[function.__name__] = onnxruntime.InferenceSession(model, options)
    for candidates in (100, 1000):
        output, times = head(candidates).numpy(), {name: [] for name in sessions}
        for _ in range(300):
            for name, session in sessions.items():
                feed, start = {session.get_inputs()[0].name: output}, time.process_time()
                session.run(None, feed)
                times[name].append(time.process_time() - start)
        medians = (f"{name} {statistics.median(each) * 1e3:.2f} ms" for name, each in times.items())
        print(f"{candidates} candidates:", ", ".join(medians))


if __name__ == "__main__":
    main()
