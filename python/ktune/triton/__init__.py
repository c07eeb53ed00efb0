"""Triton's autotuner, served by ktune-slurm.

In the script, `autotuner` takes over each tuning, and `pickling` packs the kernel and its arguments.
On each node, a `worker` unpacks them and is a `compiler` or a `runner`. The `fork_server` saves
the workers of later calls their imports.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..client import say

# We use parts of Triton that are not public, and that change between releases.
KNOWN_RELEASES = ("3.6",)


def is_known(triton: Any) -> bool:
    return ".".join(str(getattr(triton, "__version__", "")).split(".")[:2]) in KNOWN_RELEASES


def patch(triton: Any) -> None:
    if not is_known(triton):
        version, known = getattr(triton, "__version__", "?"), " or ".join(KNOWN_RELEASES)
        say(f"Triton is version {version}, and not {known}; it will tune its kernels itself")
        return
    from . import autotuner

    autotuner.patch(triton.runtime.Autotuner)


def autotune(
    space: Mapping[str, Iterable[Any]],
    key: Sequence[str],
    *,
    restrictions: Iterable[str | Callable[..., object]] = (),
    strategy: str | None = None,
    max_evaluations: int | None = None,
    **options: Any,
) -> Callable[[Any], Any]:
    """Like `triton.autotune`, but searches a space in place of timing a list.

    `space` has the values of the kernel's constants, and of `num_warps`, `num_stages`, `num_ctas`
    and `maxnreg`. Other arguments, such as `reset_to_zero`, are those of `triton.autotune`.
    """
    triton = importlib.import_module("triton")
    if not is_known(triton):
        raise RuntimeError(f"ktune.autotune needs Triton {' or '.join(KNOWN_RELEASES)}")
    from . import autotuner

    search = autotuner.Search(space, list(restrictions), strategy, max_evaluations)
    return lambda kernel: autotuner.searching(kernel, search, list(key), options)
