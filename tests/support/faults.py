"""Ways to spoil one argument of a valid call."""

import math

import pytest
import torch


def to(dtype):
    return lambda tensor: tensor.to(dtype)


def first(spoil):
    return lambda items: [spoil(items[0]), *items[1:]]


def last(spoil):
    return lambda items: [*items[:-1], spoil(items[-1])]


def fewer_axes(tensor):
    return tensor[0]


def more_axes(tensor):
    return tensor[None]


def fewer_rows(tensor):
    return tensor[:-1]


def fewer_columns(tensor):
    return tensor[:, :-1]


def too_many_rows(tensor):
    return tensor[:1].expand(2**31, *tensor.shape[1:])


# Each maps a label to a wrong value, or to a function that spoils the right one.
NOT_A_TENSOR = {"none": None, "number": 3.0, "array": lambda tensor: tensor.cpu().numpy()}
NOT_A_NUMBER = {"none": None, "text": "0.5", "list": [0.5]}
NOT_AN_INTEGER = {"fraction": 1.5, "text": "2"}
NOT_POSITIVE_AND_FINITE = {"zero": 0.0, "negative": -0.5, "nan": math.nan, "inf": math.inf}
WRONG_RANK = {"fewer-axes": fewer_axes, "more-axes": more_axes}
NOT_REAL = {"complex": to(torch.complex64), "float8": to(torch.float8_e4m3fn)}
NOT_FLOATING = NOT_REAL | {"integer": to(torch.int32), "bool": to(torch.bool)}
WRONG_MAPS = WRONG_RANK | NOT_FLOATING
WRONG_BOXES = WRONG_RANK | NOT_REAL | {"fewer-columns": fewer_columns, "too-many": too_many_rows}
WRONG_LENGTH = WRONG_RANK | {"shorter": fewer_rows}
WRONG_SIDE = {"zero": 0, "negative": -1, "too-long": 32769, "past-32-bits": 2**32 + 3}
WRONG_SIZE = {"negative": -1, "past-32-bits": 2**32 + 2, "vast": 2**62}
NOT_A_FLAG = {"none": None, "text": "False", "tensor": torch.ones(3)}
NOT_TEXT = {"none": None, "number": 0, "list": ["iou"]}
UNKNOWN_CHOICE = {"unknown": "giou", "capitals": "IOU", "empty": ""}
UNKNOWN_CODE = {"negative": -1, "unknown": 7, "past-8-bits": 256}
NOT_ZERO_OR_MORE = {"negative": -0.1, "barely-negative": -1e-300, "nan": math.nan}


def each_item(where, faults):
    """Apply `faults` to the `first` or `last` item of a list."""
    return {label: where(lambda item, f=fault: spoiled(item, f)) for label, fault in faults.items()}


def spoiled(value, fault):
    return fault(value) if callable(fault) else fault


def each_fault(table):
    """`table` maps an op's name, then an argument's name, to that argument's faults."""
    cases = [
        pytest.param(name, argument, fault, id=f"{name}-{argument}-{label}")
        for name, arguments in table.items()
        for argument, faults in arguments.items()
        for label, fault in faults.items()
    ]
    return pytest.mark.parametrize(("name", "argument", "fault"), cases)


def refusal(error, function, arguments, argument, fault, by_position=False):
    """Return the message with which the spoiled call fails, once the valid call still works."""

    def call(given):
        return function(*given.values()) if by_position else function(**given)

    expected = call(arguments)
    with pytest.raises(error) as caught:
        call(arguments | {argument: spoiled(arguments[argument], fault)})
    torch.testing.assert_close(call(arguments), expected, rtol=0, atol=0)
    return str(caught.value)
