"""Slow first steps of Triton and CUDA, done in a thread while the caller waits for something else."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import threading


def hash_triton() -> threading.Thread:
    """Before its first launch, Triton hashes its own library, which has hundreds of megabytes."""
    cache = importlib.import_module("triton.runtime.cache")
    thread = threading.Thread(target=cache.triton_key, daemon=True)
    thread.start()
    return thread


def open_gpu() -> None:
    """Creates the context that PyTorch will use. PyTorch meets any error again, and reports it."""

    def create() -> None:
        with contextlib.suppress(OSError):
            cuda = ctypes.CDLL("libcuda.so.1")
            if cuda.cuInit(0) == 0:
                cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)

    threading.Thread(target=create, daemon=True).start()
