import torch
from apex import amp
from torch import nn

from toy_rcnn import _C


class Align(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, rois):
        ctx.rois, ctx.shape = rois, features.shape
        return _C.roi_align_forward(features, rois, 1.0, 2, 2, 0)

    @staticmethod
    def backward(ctx, grad):
        return _C.roi_align_backward(grad, ctx.rois, 1.0, 2, 2, *ctx.shape, 0), None


class FocalLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, classes):
        ctx.save_for_backward(logits, classes)
        return _C.sigmoid_focalloss_forward(logits, classes, 1, 2.0, 0.25)

    @staticmethod
    def backward(ctx, grad):
        return _C.sigmoid_focalloss_backward(*ctx.saved_tensors, grad, 1, 2.0, 0.25), None


align = amp.float_function(Align.apply)


@torch.jit.script
def in_first_image(boxes):
    return torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Conv2d(1, 4, 3, padding=1)
        self.head = nn.Linear(16, 1)

    def forward(self, image, boxes, classes):
        pooled = align(self.backbone(image[None]), in_first_image(boxes))
        logits = self.head(pooled.view(len(boxes), -1))
        return FocalLoss.apply(logits, classes).sum(), logits
