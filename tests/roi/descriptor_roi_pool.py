"""`roi_pool` and its schemas, for the suites."""

from tests.roi import reference_single_level
from tests.roi.faults import (
    BINS,
    BOXES,
    SCALE,
    SINGLE_LEVEL_TYPES,
    SINGLE_LEVEL_VALUES,
    WRONG_ARGMAX,
    WRONG_GRAD,
)
from tests.roi.roi_op import RoiOp, schema_problem
from tests.support import faults
from tests.support.descriptors import Schema, registered
from tests.support.inputs import (
    NCHW,
)


class RoiPool(RoiOp):
    reference = reference_single_level
    selects = True

    def wrong_values(self):
        return SINGLE_LEVEL_VALUES

    def wrong_types(self):
        return SINGLE_LEVEL_TYPES


ROI_POOL = RoiPool("roi_pool")


def forward_arguments(device, dtype, layout=NCHW, per_image=False):
    (maps,), boxes, bins, _ = schema_problem(ROI_POOL, device, dtype, layout, per_image)
    where = {"boxes": boxes, "per_image": per_image, "spatial_scale": ROI_POOL.scales[0]}
    return {"input": maps} | bins | where | {"with_argmax": True}


def backward_arguments(device, dtype, layout=NCHW, per_image=False):
    forward = forward_arguments(device, dtype, layout, per_image)
    images, _, height, width = forward["input"].shape
    return {
        "grad": schema_problem(ROI_POOL, device, dtype, layout, per_image)[-1],
        "argmax": registered("roi_pool")(**forward)[1],
        "batch_size": images,
        "height": height,
        "width": width,
    } | {key: forward[key] for key in ("channels_last", "boxes", "per_image", "spatial_scale")}


def one_map_schema(name, with_lists, faults):
    """A fast-path op, whose arguments are those of one of ROIPool's ops, without the list."""

    def arguments(device, dtype, layout=NCHW):
        given = with_lists(device, dtype, layout)
        given |= {"boxes": given["boxes"][0], "sampling_ratio": 2, "aligned": False}
        return {each.name: given[each.name] for each in registered(name)._schema.arguments}

    return Schema(name, arguments, faults, fast_path=True)


FORWARD = Schema(
    "roi_pool",
    forward_arguments,
    BOXES | BINS | SCALE | {"input": faults.WRONG_MAPS},
    differentiable=("input",),
)
BACKWARD = Schema(
    "roi_pool_backward",
    backward_arguments,
    (
        BOXES
        | SCALE
        | {"grad": WRONG_GRAD, "argmax": WRONG_ARGMAX}
        | dict.fromkeys(["batch_size", "height", "width"], faults.WRONG_SIZE)
    ),
    differentiable=("grad",),
)
ONE = one_map_schema(
    "_roi_pool_one", forward_arguments, {"input": faults.WRONG_MAPS, "boxes": faults.WRONG_BOXES}
)
ONE_BACKWARD = one_map_schema(
    "_roi_pool_one_backward",
    backward_arguments,
    {"argmax": WRONG_ARGMAX, "boxes": faults.WRONG_BOXES},
)
