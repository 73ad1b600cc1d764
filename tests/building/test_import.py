"""What importing the package does, in a sound build and in a broken one."""

import sysconfig

import pytest
import torch

from detection_ops import _C
from detection_ops._runtime.registry import declared
from tests.building.copies import EXTENSION, python
from tests.support.descriptors import registered
from tests.support.operators import valid_arguments
from tests.support.stale import expect_of_the_build

OPS = sorted(
    name.removeprefix("detection_ops::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("detection_ops::")
)


@pytest.mark.parametrize("line", ["import detection_ops", "from detection_ops import _C"])
def test_it_imports_on_a_programs_first_line_with_no_library_path(package, line):
    result = python(package, "-c", line, LD_LIBRARY_PATH="", DYLD_LIBRARY_PATH="")
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_it_leaves_the_gil_off(package):
    result = python(package, "-c", "import detection_ops, sys; print(sys._is_gil_enabled())")
    assert result.stdout == "False\n", result.stderr


def test_an_unbuilt_checkout_says_how_to_build(package):
    (package / EXTENSION).unlink()
    error = python(package, "-c", "import detection_ops").stderr.splitlines()[-1]
    assert error.startswith("ImportError: detection_ops is not built")
    assert "python setup.py build develop" in error


def test_a_damaged_build_says_how_to_rebuild(package):
    (package / EXTENSION).write_text("not a library")
    error = python(package, "-c", "import detection_ops").stderr.splitlines()[-1]
    assert error.startswith("ImportError: detection_ops._C cannot be loaded")
    assert "python setup.py build develop" in error


@pytest.mark.parametrize("name", ["nms", "new_op"], ids=["new argument", "new op"])
def test_a_build_from_older_sources_says_to_rebuild(package, name):
    expect_of_the_build(package, name, declared["nms"] + 1)
    error = python(package, "-c", "import detection_ops").stderr.splitlines()[-1]
    assert error.startswith("ImportError: detection_ops._C was built from older sources: rebuild")
    assert f"current {name}, so run `python setup.py build develop`" in error


def test_every_op_is_declared_with_all_its_arguments():
    counts = {name: len(registered(name)._schema.arguments) for name in OPS}
    assert counts == declared, "an op needs a @fake_kernel that names each argument of its schema"


def test_an_old_pytorch_is_named(package):
    package.with_name("torch.py").write_text("__version__ = '2.9.1+cpu'")
    error = python(package, "-c", "import detection_ops").stderr.splitlines()[-1]
    assert error.startswith("ImportError: detection_ops needs PyTorch 2.10 or later, found 2.9.1")


def test_another_programs_doctor_command_still_gets_an_import_error(package):
    (package / EXTENSION).unlink()
    package.with_name("other").mkdir()
    (package.with_name("other") / "__init__.py").write_text("import detection_ops")
    assert "ImportError: detection_ops is not" in python(package, "-m", "other", "doctor").stderr


@pytest.mark.parametrize("name", OPS)
def test_every_op_answers_cuda_tensors_in_any_build(name):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"detection_ops::{name}", "CUDA")


@pytest.mark.skipif(_C.has_cuda, reason="needs a CPU-only build")
@pytest.mark.parametrize("name", OPS)
def test_a_cpu_only_build_says_how_to_rebuild(name):
    # Sent to the CUDA kernel by hand, which needs no GPU.
    cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    arguments = valid_arguments(name, "cpu")
    with pytest.raises(RuntimeError, match=r"without CUDA.*FORCE_CUDA=1"):
        registered(name).redispatch(cuda, **arguments)


def test_it_imports_no_optional_package(package):
    listing = "import detection_ops, sys; print(*sys.modules)"
    imported = set(python(package, "-c", listing).stdout.split())
    assert "detection_ops" in imported
    assert not imported & {"onnx", "onnxscript", "torch._dynamo", "torchvision"}


WITHOUT_PRIVATE_NAMES = """
import torch
del torch._subclasses.functional_tensor.FunctionalTensorMode
del torch._functorch.utils.enable_single_level_autograd_function
del torch.autograd.forward_ad._set_fwd_grad_enabled
del torch.autograd.function._SingleLevelFunction
del torch.utils._pytree._register_namedtuple, torch.utils._pytree.tree_leaves

import detection_ops
boxes = [torch.tensor([[0.0, 0, 2, 2]])]
print(detection_ops.roi_align(torch.ones(1, 1, 4, 4), boxes, 2).sum().item())
"""


def test_eager_calls_outlive_the_private_names_that_other_tools_need(package):
    result = python(package, "-c", WITHOUT_PRIVATE_NAMES)
    assert result.stdout == "4.0\n", result.stderr
