"""Does what MMDetection's tools do, with mmengine alone, and prints what came of it."""

import io
import json
import pickle
import sys

import torch
from mmcv.ops import RoIAlign
from mmcv.utils import collect_env
from mmengine.logging import HistoryBuffer
from mmengine.model import BaseModel
from mmengine.runner import Runner
from mmengine.utils import get_installed_path, is_installed
from mmengine.utils.dl_utils.misc import mmcv_full_available


class Pooler(BaseModel):
    def __init__(self):
        super().__init__()
        self.maps = torch.nn.Parameter(torch.zeros(1, 1, 4, 4))
        self.pool = RoIAlign(2)

    def forward(self, rois, mode):
        return {"loss": (self.pool(self.maps, rois) - 1).square().mean()}


def losses_after(epochs):
    """Resumes from the last checkpoint, if there is one."""
    runner = Runner(
        Pooler(),
        "work",
        train_dataloader=torch.utils.data.DataLoader([{"rois": torch.tensor([0.0, 0, 0, 4, 4])}]),
        train_cfg={"by_epoch": True, "max_epochs": epochs},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 4}},
        param_scheduler={"type": "MultiStepLR", "milestones": [5]},
        resume=True,
        experiment_name=f"to_epoch_{epochs}",
    )
    runner.train()
    return runner.message_hub.get_scalar("train/loss").data[0].tolist()


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def loads(stored):
    file = io.BytesIO()
    torch.save(stored, file)
    file.seek(0)
    try:
        torch.load(file)
    except pickle.UnpicklingError:
        return False
    return True


report = {
    "losses": [losses_after(1), losses_after(3)],
    "has_ops": mmcv_full_available(),
    "compiler": collect_env()["MMCV Compiler"],
    "installed": [is_installed(name) for name in ("mmengine", "absent")],
    "folders": [get_installed_path(name) for name in ("mmcv", "mmcv-lite")],
    "loads_a_statistic": loads(Call(getattr, HistoryBuffer, "mean")),
    "loads_another_attribute": loads(Call(getattr, HistoryBuffer, "update")),
    "loads_another_class": loads(io.StringIO()),
}
with torch.serialization.safe_globals([getattr]):
    report["loads_what_the_user_allows"] = loads(Call(getattr, HistoryBuffer, "update"))
with open(sys.argv[1], "w") as file:
    json.dump(report, file)
