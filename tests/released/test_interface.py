"""Calls written for a release still bind: to the Python functions, and to the op schemas."""

import functools
import inspect

import torch

import detection_ops as ops
from tests.released.releases import RELEASES, api_of, each_release


def test_there_is_a_release_to_compare_with():
    assert RELEASES


@each_release
def test_signatures(release):
    for name, old in api_of(release)["python"].items():
        now = inspect.signature(functools.reduce(getattr, name.split("."), ops)).parameters
        for place, (parameter, kind, default) in enumerate(old):
            assert parameter in now, f"{name} lost {parameter}"
            if kind != "KEYWORD_ONLY":
                assert list(now)[place] == parameter, f"{name} moved {parameter}"
                assert now[parameter].kind.name == kind, f"{name} changed how {parameter} is passed"
            assert default in (None, repr(now[parameter].default)), f"{name}: {parameter}'s default"
        for added in now.keys() - {parameter for parameter, _, _ in old}:
            assert now[added].default is not inspect.Parameter.empty, f"{name} now needs {added}"


@each_release
def test_schemas(release):
    for text in api_of(release)["schemas"]:
        old = torch._C.parse_schema(text)
        now = getattr(torch.ops.detection_ops, old.name.split("::")[1]).default._schema
        assert now.is_backward_compatible_with(old), f"{old.name} changed its schema"
