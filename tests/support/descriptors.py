"""How an op describes itself, so that a test can be written once for all of them.

Each `tests/<family>/descriptor_*.py` holds, at module level, a `Descriptor` for each public
function and a `Schema` for each op in `torch.ops.detection_ops`. `operators.py` finds them.
"""

import dataclasses
import inspect
from collections.abc import Callable

import torch

import detection_ops
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import noise


def registered(name):
    return getattr(torch.ops.detection_ops, name).default


@dataclasses.dataclass(frozen=True, eq=False)
class Descriptor:
    """A public function. A subclass sets its traits, and the suites choose ops by those."""

    name: str
    options: dict = dataclasses.field(default_factory=dict)  # the arguments that are not tensors

    # A module with a slow, obvious function of the same name and arguments, which shares no code
    # with the op. It takes tensors on any device, and answers on the CPU.
    reference = None
    # Tells this descriptor from others of the same function, whose options take other kernels.
    form = None
    # How many leading inputs have derivatives, in both modes.
    differentiable = 0
    second_derivative = True  # and every higher one. If not, asking for it must raise
    # Its gradients come from a kernel, so `results` holds them, and they keep the whole contract.
    backward_kernel = False
    # The length of its results depends on the data, so it waits for the GPU.
    variable_length = False
    same_bits_on_both_devices = True
    needs_scratch = True  # GPU memory beyond its results
    # It calls PyTorch's matrix products. So it follows autocast, as they do, and its last bits may
    # depend on the layout, the batch and the thread count.
    multiplies_matrices = False
    scriptable = False
    exports_to_onnx = True  # if not, it must refuse by name
    # Its first input is boxes of any real type, and its second may be of any floating type.
    takes_boxes = False
    selects = False  # each output is one of the inputs, so nothing is rounded
    greedy_nms = False  # see tests/boxes/descriptor_nms.py
    pools_rois = False  # see tests/roi/roi_op.py
    rotated = False  # its boxes have an angle

    def inputs(self, device, dtype=torch.float32, *, count, seed=0):
        """A list of tensors. `count` is their rows, boxes or ROIs, and needs a default."""
        raise NotImplementedError

    def compare(self, tensors, results, expected):
        """Holds `results` to the reference's."""
        assert_equal(results, expected)

    def wrong_values(self):
        """For each argument, the faults that raise ValueError. See faults.py."""
        raise NotImplementedError

    def wrong_types(self):
        """For each argument, the faults that raise TypeError."""
        raise NotImplementedError

    # The rest suits most ops as it is.

    @property
    def label(self):
        return f"{self.name}-{self.form}" if self.form else self.name

    def but(self, **options):
        return dataclasses.replace(self, options=self.options | options)

    def where_taken(self, **options):
        """As `but`, for those of the options that the function has."""
        taken = inspect.signature(getattr(detection_ops, self.name)).parameters
        return self.but(**{name: value for name, value in options.items() if name in taken})

    def __call__(self, *tensors, library=detection_ops):
        return getattr(library, self.name)(*tensors, **self.options)

    def assert_alike(self, results, expected):
        """For lists of results that differ only in layout, batch or thread count."""
        assert_same_bits(results, expected)

    def count_axes(self, tensors):
        """For each tensor, the axis whose size is `count`, or None."""
        return [0] * len(tensors)

    def sized_inputs(self, device, *, images, shape, count, seed=0):
        """For dynamic shapes. An op takes those of the sizes that it has."""
        return self.inputs(device, count=count, seed=seed)

    def tiny_inputs(self, device):
        """In float64, with few enough elements for a whole Jacobian by the first."""
        return self.inputs(device, torch.float64, count=4)

    def arguments(self, device, spoiling=None):
        """A valid call by keyword, in which the argument named by `spoiling` is given."""
        signature = inspect.signature(getattr(detection_ops, self.name))
        call = signature.bind(*self.inputs(device, count=30), **self.options)
        call.apply_defaults()
        return dict(call.arguments)

    def tensor_faults(self, label, spoil):
        """Faults in which `spoil` strikes each tensor that the function takes."""
        arguments = self.arguments("cpu").items()
        return {name: {label: spoil} for name, value in arguments if torch.is_tensor(value)}

    def outputs(self, tensors, library=detection_ops):
        outputs = self(*tensors, library=library)
        return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)

    def differentiated(self, tensors):
        """How many of `tensors` have their gradients among the results."""
        return self.differentiable if self.backward_kernel else 0

    def upstream(self, tensors):
        """A gradient for the output, if `results` needs one."""
        if not self.backward_kernel:
            return None
        output = self(*tensors)
        return noise(*output.shape, dtype=output.dtype, device=output.device, seed=99)

    def results(self, tensors, grad=None, library=detection_ops):
        """The outputs, and then the gradients of the first `differentiated(tensors)`."""
        count = self.differentiated(tensors)
        if count == 0:
            return self.outputs(tensors, library)
        grad = self.upstream(tensors) if grad is None else grad
        leaves = [tensor.detach().requires_grad_() for tensor in tensors[:count]]
        output = self(*leaves, *tensors[count:], library=library)
        return [output.detach(), *torch.autograd.grad(output, leaves, grad)]

    def reference_results(self, tensors, grad=None):
        """Autograd differentiates the reference, in float64."""
        if count := self.differentiated(tensors):
            grad = (self.upstream(tensors) if grad is None else grad).cpu().double()
            tensors = [*(tensor.cpu().double() for tensor in tensors[:count]), *tensors[count:]]
        return self.results(tensors, grad, self.reference)

    def check(self, tensors, grad=None):
        """Compares the results with the reference's, and returns them."""
        results = self.results(tensors, grad)
        assert all(result.device == tensors[0].device for result in results)
        self.compare(tensors, results, self.reference_results(tensors, grad))
        return results


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """An op in `torch.ops.detection_ops`."""

    name: str
    # From a device and a dtype to a valid call, by keyword and in the schema's order.
    arguments: Callable
    # For each argument, the faults that raise ValueError.
    faults: dict = dataclasses.field(default_factory=dict)
    differentiable: tuple = ()  # the arguments that opcheck differentiates by
    fast_path: bool = False  # no tracer sees it, so it has no fake kernel

    @property
    def label(self):
        return self.name
