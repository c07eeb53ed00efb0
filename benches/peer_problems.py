"""The problems that both tuners are given. Each is a spec of ours, which is also read for the peer."""

from collections.abc import Iterable
from typing import Any

from harness import EXAMPLES, one_of

Spec = dict[str, Any]


def buffer(name: str, size: int, **more: object) -> dict[str, object]:
    return {"name": name, "type": "f32", "size": size, **more}


def integer(name: str, value: int) -> dict[str, object]:
    return {"name": name, "type": "i32", "value": value}


def convolution(side: int = 4096) -> Spec:
    """A grid of 202 configurations over the example's space: the peer needs hours for all of it."""
    return {
        "kernel": {"name": "convolution", "file": str(EXAMPLES / "convolution/convolution.cu")},
        "parameters": {
            "block_size_x": [16, 32, 64],
            "block_size_y": [8, 4, 16],
            "tile_size_x": [1, 2, 4],
            "tile_size_y": [1, 4, 8],
            "adjacent_columns": [0, 1],
            "use_shared": [0, 1],
            "align_rows": [1],
        },
        "restrictions": [
            "128 <= block_size_x * block_size_y <= 512",
            "tile_size_x > 1 or adjacent_columns == 0",
            (
                "use_shared == 0 or (block_size_x * tile_size_x + 16)"
                " * (block_size_y * tile_size_y + 14) <= 12288"
            ),
        ],
        "problem_size": [side, side],
        "grid_div_x": ["block_size_x", "tile_size_x"],
        "grid_div_y": ["block_size_y", "tile_size_y"],
        "arguments": [
            buffer("output", side * side, output=True),
            buffer("input", (side + 14) ** 2, fill="random"),
            integer("width", side),
            integer("height", side),
            buffer("filter", 15 * 15, fill="random", memory="constant"),
        ],
        "verify": {"reference": "convolution_naive", "atol": 1e-4, "rtol": 1e-5},
    }


def whole_convolution() -> Spec:
    """The example's whole space of 5,096."""
    tiles = [1, 2, 3, 4, 6, 8]
    return convolution() | {
        "parameters": {
            "block_size_x": [16, 32, 48, 64, 96, 128, 192, 256],
            "block_size_y": [1, 2, 4, 8, 16],
            "tile_size_x": tiles,
            "tile_size_y": tiles,
            "adjacent_columns": [0, 1],
            "use_shared": [0, 1],
            "align_rows": [0, 1],
        },
        "restrictions": [
            "32 <= block_size_x * block_size_y <= 1024",
            (
                "use_shared == 0 or (block_size_x * tile_size_x + 17)"
                " * (block_size_y * tile_size_y + 14) <= 12288"
            ),
            "use_shared == 1 or align_rows == 0",
            "tile_size_x > 1 or adjacent_columns == 0",
        ],
    }


def vector_add(length: int = 1 << 24) -> Spec:
    """The example's whole space."""
    return {
        "kernel": {"name": "vector_add", "file": str(EXAMPLES / "vector-add/vector_add.cu")},
        "parameters": {
            "block_size_x": list(range(64, 1025, 64)),
            "vector_width": [1, 2, 4],
            "packs_per_thread": [1, 2, 3, 4, 6, 8],
        },
        "problem_size": [length],
        "grid_div_x": ["block_size_x", "vector_width", "packs_per_thread"],
        "arguments": [
            buffer("c", length, output=True),
            buffer("a", length, fill="random"),
            buffer("b", length, fill="random"),
            integer("n", length),
        ],
        "verify": {"reference": "vector_add_naive", "atol": 1e-6, "rtol": 1e-5},
    }


def matmul(side: int = 100) -> Spec:
    """A small OpenCL problem, for trying the benchmark where there is no GPU."""
    return {
        "kernel": {"name": "matmul", "file": str(EXAMPLES / "opencl-matmul/matmul.cl")},
        "parameters": {"block_size_x": [8, 32], "block_size_y": [2, 4], "rows_per_item": [1, 4]},
        "restrictions": ["32 <= block_size_x * block_size_y <= 512"],
        "problem_size": [side, side],
        "grid_div_y": ["block_size_y", "rows_per_item"],
        "arguments": [
            buffer("c", side * side, output=True),
            buffer("a", side * side, fill="random"),
            buffer("b", side * side, fill="random"),
            integer("n", side),
        ],
        "verify": {"reference": "matmul_naive", "atol": 1e-3, "rtol": 1e-5},
    }


PROBLEMS = {"convolution": convolution(), "vector-add": vector_add(), "matmul": matmul()}


def key_of(spec: Spec, values: dict[str, Any]) -> str:
    """Names a configuration as the peer's cache does."""
    return ",".join(str(values[name]) for name in spec["parameters"])


def only(spec: Spec, keys: Iterable[str]) -> Spec:
    """The problem with just these configurations."""
    names = spec["parameters"]
    wanted = (dict(zip(names, key.split(","), strict=True)) for key in sorted(keys))
    return spec | {"restrictions": [one_of(wanted)]}


def near_the_best(times: dict[str, float]) -> set[str]:
    """The configurations within 3% of the optimum."""
    limit = 1.03 * min(times.values())
    return {key for key, time in times.items() if time <= limit}
