"""Context managers that change a process-wide setting and put it back."""

import contextlib

import torch

import detection_ops as ops


@contextlib.contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def threads(count):
    return changed(torch.get_num_threads, torch.set_num_threads, count)


def simd_path(name):
    return changed(ops.simd_path, ops._C._set_simd_path, name)


def deterministic():
    """Also makes PyTorch fill new tensors with NaN, which shows any element left unwritten."""
    read = torch.are_deterministic_algorithms_enabled
    return changed(read, torch.use_deterministic_algorithms, True)


def flushing_denormals():
    """Holds for the calling thread alone."""
    return changed(lambda: False, torch.set_flush_denormal, True)


def on_gpu_wait(action):
    """`action` is "warn" or "error"."""
    return changed(torch.cuda.get_sync_debug_mode, torch.cuda.set_sync_debug_mode, action)
