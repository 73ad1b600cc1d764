"""Float16 autocast that stays on, as apex's casts did: outside the model, and in every thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import nn


class LastingAutocast:
    """PyTorch keeps autocast for each thread and block, so each module's call renews it."""

    def __init__(self) -> None:
        self.devices: frozenset[str] = frozenset()
        self._undo = contextlib.ExitStack()
        self._awaits_model = False

    def start(self, model_devices: Iterable[str]) -> None:
        """Given no devices, it takes that of the first module to run that has parameters."""
        devices = set(model_devices)
        self._awaits_model = not devices
        # A model may yet move to the GPU.
        devices.add("cuda" if torch.cuda.is_available() else "cpu")
        if not self.devices:
            hook = nn.modules.module.register_module_forward_pre_hook(self._before_module)
            self._undo.callback(hook.remove)
            self._undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        for device in devices - self.devices:
            self._undo.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
            self._undo.callback(torch.set_autocast_enabled, device, False)
        self.devices |= devices
        self._enable()

    def stop(self) -> None:
        self._undo.close()
        self.devices = frozenset()

    def renew(self) -> bool:
        """Turns it on in this thread, unless a block says otherwise. Returns whether it is on."""
        if self.devices and not _in_autocast_block():
            self._enable()
        return any(map(torch.is_autocast_enabled, self.devices))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device in self.devices:
                stack.enter_context(torch.autocast(device, enabled=False))
            yield

    def _before_module(self, module: nn.Module, _inputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        if self._awaits_model and (parameter := next(module.parameters(), None)) is not None:
            self.start([parameter.device.type])
        self.renew()

    def _enable(self) -> None:
        # The cache is emptied on leaving an autocast block, so here it would keep outdated weights.
        torch.set_autocast_cache_enabled(False)
        for device in self.devices:
            torch.set_autocast_dtype(device, torch.float16)
            torch.set_autocast_enabled(device, True)


def _in_autocast_block() -> bool:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting() > 0
