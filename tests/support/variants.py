"""Forces kernel variants, and tells which ran. See csrc/core/variant.h."""

import contextlib

import pytest

from detection_ops import _C


def each_variant(*ops):
    """Parametrizes `device` and `variant` over this build's variants of the ops."""
    cases = []
    for name in sorted(_C._variants()):
        device, op, _ = name.split(".")
        if op in ops:
            marks = [pytest.mark.cuda] if device == "cuda" else []
            cases.append(pytest.param(device, name, marks=marks, id=name))
    return pytest.mark.parametrize(("device", "variant"), cases)


@contextlib.contextmanager
def forcing(choices):
    """`choices` maps a variant to whether it runs wherever it can."""
    try:
        for name, on in choices.items():
            _C._force_variant(name, on)
        yield
    finally:
        for name in choices:
            _C._force_variant(name, None)


@contextlib.contextmanager
def recording():
    """Yields a set, which afterwards holds the variants that ran."""
    ran = set()
    _C._take_variants_run()
    yield ran
    ran.update(_C._take_variants_run())


@contextlib.contextmanager
def expecting(device, choices):
    """Fails unless each of this device's variants in `choices` ran, or did not, as it says."""
    own = {name: bool(on) for name, on in choices.items() if name.startswith(f"{device}.")}
    assert own.keys() <= set(_C._variants())
    with recording() as ran:
        yield
    assert {name: name in ran for name in own} == own
