"""`DeformConv2d` takes the place of torchvision's, whose object the name once gave."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torchvision
from torch import Tensor, nn

import detection_ops as ops
from tests.deform.descriptor_convolution import CONVOLUTION
from tests.deployment.test_script_and_fx import each_tool, fx_traced, scripted
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_layout
from tests.support.models import results_of
from tests.support.processes import run_python

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.*` is deprecated")

SETTINGS = (8, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2)


def both(*arguments, **options):
    modules = []
    for library in (ops, torchvision.ops):
        torch.manual_seed(0)
        modules.append(library.DeformConv2d(*arguments, **options))
    return modules


def module_inputs(device, **options):
    maps, offset, _, _, mask = CONVOLUTION.inputs(device, torch.float64, **options)
    return maps, offset, mask


@pytest.mark.parametrize(
    "arguments", [(3, 5, 3), SETTINGS, (4, 4, [1, 3], 2, 1, 1, 4, False)], ids=str
)
def test_it_starts_as_torchvisions_does(arguments):
    ours, theirs = both(*arguments)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_equal(ours.state_dict(), theirs.state_dict())
    settings = {name: value for name, value in vars(theirs).items() if not name.startswith("_")}
    assert {name: getattr(ours, name) for name in settings} == settings


def test_it_is_an_instance_of_torchvisions_and_runs_our_op(device):
    ours, theirs = (module.double() for module in both(*SETTINGS))
    assert isinstance(ours, type(theirs))
    maps, offset, mask = module_inputs(device)
    for given in [(maps, offset), (maps, offset, mask)]:
        output = ours.to(device)(*given)
        torch.testing.assert_close(output.cpu(), theirs(*(tensor.cpu() for tensor in given)))
    expected = CONVOLUTION(maps, offset, ours.weight, ours.bias, mask)
    assert_same_bits(output, expected)
    assert type(output.grad_fn) is type(expected.grad_fn)


class WithOffsets(ops.DeformConv2d):
    """The usual subclass, which predicts its own offsets."""

    def __init__(self):
        super().__init__(8, 6, 3, padding=1)
        self.offsets = nn.Conv2d(8, 18, 1)

    def forward(self, maps: Tensor):
        return ops.deform_conv2d(maps, self.offsets(maps), self.weight, self.bias, padding=(1, 1))


def test_a_subclasss_other_base_is_initialised():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.zeros(()))

    ours, theirs = (
        type("Both", (library.DeformConv2d, Counting), {})(*SETTINGS)
        for library in (ops, torchvision.ops)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict()) == ["weight", "bias", "steps"]


@each_tool
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_subclass_can_be_captured_copied_and_pickled(device, capture):
    torch.manual_seed(0)
    model = WithOffsets().to(device, torch.float64)
    example, maps = module_inputs(device)[0], module_inputs(device, count=2, seed=7)[0]
    expected = results_of(model, [maps], 1)
    for each in (
        capture(model, [example]),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
    ):
        torch.testing.assert_close(results_of(each, [maps], 1), expected)


@pytest.mark.parametrize("capture", [scripted, fx_traced])
@each_layout()
@pytest.mark.parametrize("bias", [False, True], ids=["no-bias", "bias"])
def test_the_module_alone_can_be_captured(device, capture, bias, layout):
    module = ops.DeformConv2d(*SETTINGS, bias).to(device, torch.float64)
    captured, tensors = capture(module), module_inputs(device, layout=layout)
    for given in (tensors, tensors[:2]):
        assert_same_bits(captured(*given), module(*given))
    assert captured(*tensors).stride() == module(*tensors).stride()


@pytest.mark.parametrize("form", [list, np.array, iter, torch.Size], ids=lambda form: form.__name__)
def test_pairs_of_any_kind_that_torchvision_takes(form):
    tensors = CONVOLUTION.inputs("cpu")
    options = {name: form(value) for name, value in CONVOLUTION.options.items()}
    assert_same_bits(CONVOLUTION.but(**options)(*tensors), CONVOLUTION(*tensors))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5, 4, 3, 1, 0, 1, 2), "in_channels must be divisible by groups, 2, got 5"),
        ((4, 5, 3, 1, 0, 1, 2), "out_channels must be divisible by groups, 2, got 5"),
        ((4, 4, 3, 1, 0, 1, 0), "groups must be at least 1, got 0"),
        ((4, 4, (3, 3, 3)), "kernel_size must be an int or"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=f"^DeformConv2d: {message}"):
        ops.DeformConv2d(*arguments)


def test_its_pickle_runs_without_torchvision(tmp_path):
    module, tensors = ops.DeformConv2d(*SETTINGS).double(), module_inputs("cpu")
    torch.save((module, tensors, module(*tensors)), tmp_path / "saved.pt")
    script = """
import sys, torch
sys.modules["torchvision"] = None
module, tensors, expected = torch.load(sys.argv[1], weights_only=False)
torch.testing.assert_close(module(*tensors), expected)
assert repr(type(module)(3, 5, 1)) == "DeformConv2d(3, 5, kernel_size=(1, 1), stride=(1, 1))"
"""
    done = run_python("-c", script, tmp_path / "saved.pt")
    assert done.returncode == 0, done.stderr
