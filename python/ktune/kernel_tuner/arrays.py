"""Writes a kernel's arguments to files for a spec, and reads them back after a launch."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..client import Unsupported

numpy = importlib.import_module("numpy")

TYPES = {"f2": "f16", "f4": "f32", "f8": "f64"}
TYPES |= {f"{kind}{size}": f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}


def name(position: int) -> str:
    return f"argument{position}"


def on_host(value: Any) -> Any:
    """A NumPy array or scalar, for one of NumPy, CuPy or PyTorch."""
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        return value
    library = type(value).__module__.partition(".")[0]
    if library == "cupy":
        return value.get()
    if library == "torch" and "bfloat" not in str(value.dtype) and "float8" not in str(value.dtype):
        return value.detach().cpu().numpy()
    raise Unsupported(f"an argument is a {type(value).__name__}, and not an array or NumPy number")


def elements(array: Any) -> tuple[Any, str]:
    """An array's memory as numbers of a type that a spec has, and that type."""
    flat = numpy.ascontiguousarray(numpy.ravel(array, order="K"))
    if flat.dtype.hasobject or not flat.dtype.isnative:
        raise Unsupported(f"an argument has the type {flat.dtype}")
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    if flat.dtype.str[1:] not in TYPES:
        flat = flat.view("u1")
    return flat, TYPES[flat.dtype.str[1:]]


def fill(flat: Any, file: Path) -> Any:
    memory = flat.view("u1")
    # Looking at all of a large array takes a second, and its start usually tells.
    if not (memory[:4096].any() or memory.any()):
        return 0
    flat.tofile(file)
    return {"file": str(file)}


def describe(label: str, value: Any, answer: Any, files: Path) -> dict[str, Any]:
    """One item of a spec's `arguments`."""
    value = on_host(value)
    flat, kind = elements(value)
    if isinstance(value, numpy.generic):
        if flat.size != 1:
            raise Unsupported(f"an argument of the type {value.dtype} is passed by value")
        number = flat.item()
        return {
            "name": label,
            "type": kind,
            "value": f"float('{number}')" if kind[0] == "f" else number,
        }
    argument = {"name": label, "type": kind, "size": flat.size}
    argument["fill"] = fill(flat, files / f"{label}.bin")
    if answer is not None:
        expected = numpy.asarray(answer if numpy.isscalar(answer) else on_host(answer))
        if expected.size != value.size:
            raise ValueError(
                f"the answer for {label} has {expected.size} elements, and not {value.size}"
            )
        # In the same order in memory as the argument.
        like = numpy.empty_like(value)
        like[...] = expected.reshape(value.shape)
        argument["expected"] = fill(elements(like)[0], files / f"{label}.expected.bin")
    return argument


def signature(values: Sequence[Any]) -> list[Any]:
    """What identifies the arguments, apart from the contents of arrays."""
    return [
        repr(value) if numpy.isscalar(value) else (str(value.dtype), tuple(value.shape))
        for value in values
    ]


def read_like(value: Any, file: Path) -> Any:
    """What a launch left in an argument, as a NumPy array of the argument's type and shape."""
    result = numpy.empty_like(on_host(value))
    memory = numpy.load(file) if file.suffix == ".npy" else numpy.fromfile(file, "u1")
    result.ravel(order="K").view("u1")[:] = memory.ravel().view("u1")
    return result
