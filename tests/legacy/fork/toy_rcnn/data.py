import numpy as np
import torch
from cityscapesscripts.helpers.csHelpers import ensurePath  # noqa: F401
from torch.hub import _download_url_to_file  # noqa: F401

from toy_rcnn import _C

assert torch._six.PY3


class Squares(torch.utils.data.Dataset):
    """Images with one bright square, two proposals, and the proposals' classes."""

    def __len__(self):
        return 2

    def __getitem__(self, index):
        image = torch.zeros(1, 16, 16)
        image[:, :8, :8] = 1 + index
        boxes = np.array([[0, 0, 7, 7], [0, 0, 7, 6], [9, 9, 15, 15]], dtype=np.float)
        boxes = torch.from_numpy(boxes).float()
        kept = _C.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        return image, boxes[kept], torch.tensor([1, 0], dtype=torch.int32)
