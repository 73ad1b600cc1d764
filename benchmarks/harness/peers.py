"""The optional CPU peers. A family says how each one runs its op."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from benchmarks.harness import onnx_peer, openvino_peer
from benchmarks.harness.results import ONNX_RUNTIME, OPENVINO
from benchmarks.harness.workload import Builder


class Peer(Protocol):
    PACKAGES: str  # for pip

    def is_installed(self) -> bool: ...
    def version(self) -> str: ...


ALL: dict[str, Peer] = {ONNX_RUNTIME: onnx_peer, OPENVINO: openvino_peer}


def installed() -> dict[str, Peer]:
    return {name: peer for name, peer in ALL.items() if peer.is_installed()}


def if_installed(builders: Mapping[str, Builder]) -> dict[str, Builder]:
    return {name: builder for name, builder in builders.items() if ALL[name].is_installed()}
