"""Read config files into rows. The op families define the sections and their keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch
import yaml

from benchmarks.harness import discovery
from benchmarks.harness.errors import InputError, validate
from benchmarks.harness.results import Device
from benchmarks.harness.workload import Case, Spec, Variant, Workload


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    name: str
    path: Path
    key: str  # where in the file it is described
    workload: Workload
    variant: Variant

    @property
    def devices(self) -> set[Device]:
        """Those for which the row has a target or a goal."""
        named = {*self.variant.speedup, *self.variant.time_us, *self.workload.ratios()}
        named.update(self.workload.memory_shares())
        return named | {"cuda"} if self.variant.kernel_goal_us else named

    def runs_on(self, device: Device) -> bool:
        return device in self.devices or not self.devices

    def inputs(self, device: str, seed: int = 0) -> Any:
        return self.workload.generate(torch.Generator().manual_seed(seed), device)

    def case(self, inputs: Any, seed: int = 0) -> Case:
        return self.workload.case(inputs, self.variant, seed)


def load_rows(paths: Sequence[Path]) -> list[Row]:
    """Return the rows of all the files, in the report's order, or raise `InputError`."""
    rows: dict[str, Row] = {}
    for path in paths:
        for row in _rows(path):
            if first := rows.get(row.name):
                raise InputError(
                    f"{path}: {row.key}: repeats the row '{row.name}' ({first.path}: {first.key})"
                )
            rows[row.name] = row
    return sorted(rows.values(), key=_place)


def _place(row: Row) -> tuple[float, str, tuple[int, ...]]:
    return row.workload.position, row.workload.section, row.workload.sort_key()


def _rows(path: Path) -> Iterator[Row]:
    kinds = discovery.descriptors()
    sections: list[Any] = [(section, dict[str, Any], {}) for section in kinds]
    schema = msgspec.defstruct(
        "Config", [("format_version", Literal[1], 1), *sections], bases=(Spec,)
    )
    config = validate(_parse(path), schema, path)
    if not any(getattr(config, section) for section in kinds):
        raise InputError(f"{path}: no workloads; expected one of {', '.join(kinds)}")
    for section, kind in kinds.items():
        # One at a time, as msgspec leaves a dict's keys out of its messages.
        for name, data in getattr(config, section).items():
            workload = validate(data, kind, path, f"{section}.{name}")
            for title, key, variant in workload.variants(name):
                yield Row(title, path, key, workload, variant)


class _Loader(yaml.SafeLoader):
    """Takes every key as text, and refuses a repeated one, of which PyYAML would keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"repeated key {key.value}", problem_mark=key.start_mark
                )
            seen.append(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return node


# YAML 1.2's exponents. PyYAML follows 1.1, in which 1e-3 is text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def _parse(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{path}: {line}invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:  # bad bytes; a scalar such as 2024-13-01
        raise InputError(f"{path}: invalid YAML: {str(error).splitlines()[0]}") from None
