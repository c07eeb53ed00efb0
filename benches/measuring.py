#!/usr/bin/env python3
"""Brute force beside Kernel Tuner 1.5.0, on kernels whose costs differ.

The rows `convolution`, `stencil`, `gemm` and `sweeps` need an NVIDIA GPU and cuda-bindings.
`pocl` needs PoCL and pyopencl, and `host` a C++ compiler.

A row's limit is the time that no tuner can beat if it compiles and launches every configuration.
On a GPU that is the larger of two times. One is the compiles spread over all cores, and then the time
that the driver needs to close an empty context. The other is one launch of each configuration after
the fixed costs, which are the time of a run with one configuration that is already compiled.
On the processor, compiles and launches share the cores.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import peer_tuner
from harness import ROOT, command_line
from peer_ours import Ours
from peer_problems import Spec, buffer, convolution, integer, key_of, matmul, only

KERNELS = ROOT / "benches/kernels"
# How many of each tuner's best are timed at length, and for how many ms in each of three runs.
RIVALS = 4
LONG_MS = 200
OPEN_GPU = """
import ctypes, os
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
os._exit(0)
"""
HEADER = """\
| Kernel | Configurations | Kernel Tuner | ktune-slurm | Ratio | Without its verification \
| Limit | Over the limit | Winner behind the best |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


def slow_to_compile() -> Spec:
    """Some of its tiles need too much shared memory, which only a whole compile shows."""
    spec = convolution()
    parameters = spec["parameters"] | {"block_size_x": [32, 128], "block_size_y": [4, 8]}
    return spec | {"parameters": parameters, "restrictions": spec["restrictions"][:2]}


def stencil(side: int = 4096) -> Spec:
    return {
        "kernel": {"name": "smooth", "file": str(KERNELS / "smooth.cu")},
        "parameters": {
            "block_size_x": [32, 64, 128, 256],
            "block_size_y": [1, 2, 4],
            "tile_size_x": [1, 2, 4],
            "tile_size_y": [1, 2, 4],
        },
        "problem_size": [side, side],
        "grid_div_x": ["block_size_x", "tile_size_x"],
        "grid_div_y": ["block_size_y", "tile_size_y"],
        "arguments": [
            buffer("output", side * side, output=True),
            buffer("input", (side + 2) ** 2, fill="random"),
            integer("n", side),
        ],
        "verify": {"reference": "smooth_naive", "atol": 1e-5, "rtol": 1e-5},
        "bytes": 8 * side * side,
    }


def gemm(side: int = 1024) -> Spec:
    return matmul(side) | {
        "kernel": {"name": "matmul", "file": str(KERNELS / "gemm.cu")},
        "parameters": {
            "block_size_x": [16, 32],
            "block_size_y": [8, 16],
            "tile_size_x": [2, 4, 8],
            "tile_size_y": [2, 4, 8],
            "depth": [8, 16],
        },
        "restrictions": ["block_size_x * block_size_y * tile_size_x * tile_size_y <= 8192"],
        "grid_div_x": ["block_size_x", "tile_size_x"],
        "grid_div_y": ["block_size_y", "tile_size_y"],
        "operations": 2 * side**3,
    }


def sweeps(segments: int = 2048, passes: int = 250) -> Spec:
    """Reads 134 GB in a launch, which takes about 30 ms on an H200."""
    return {
        "kernel": {"name": "sweeps", "file": str(KERNELS / "sweeps.cu")},
        "parameters": {
            "block_size_x": [64, 128, 192, 256, 512, 1024],
            "vector_width": [1, 2, 4],
            "loads": [1, 2, 4, 8],
        },
        "problem_size": [segments, passes],
        "grid_div_x": ["1"],
        "arguments": [
            buffer("means", segments * passes, output=True),
            buffer("input", segments << 16, fill="random"),
        ],
        "verify": {
            "reference": "sweeps_naive",
            "grid": [segments, passes],
            "atol": 1e-4,
            "rtol": 1e-5,
        },
        "bytes": passes * segments << 18,
    }


def pocl() -> Spec:
    parameters = {"block_size_x": [16, 32, 64], "block_size_y": [2, 4], "rows_per_item": [1, 4, 8]}
    return matmul(300) | {"parameters": parameters}


def host(side: int = 384) -> Spec:
    spec = matmul(side)
    kernel = {"name": "matmul", "file": str(KERNELS / "blocked.c"), "returns_time": True}
    return {
        "kernel": kernel | {"options": ["-O3"]},
        "parameters": {"columns": [16, 32, 64, 128, 192, 384], "depth": [4, 8, 16, 32, 64, 128]},
        "arguments": spec["arguments"],
        "verify": spec["verify"],
    }


ON_A_GPU = {
    "convolution": slow_to_compile(),
    "stencil": stencil(),
    "gemm": gemm(),
    "sweeps": sweeps(),
}
ROWS = ON_A_GPU | {"pocl": pocl(), "host": host()}


def seconds_to_close_gpu() -> float:
    """From the last line of a program that has only opened a context, until its process has gone."""
    with subprocess.Popen([sys.executable, "-c", OPEN_GPU], stdout=subprocess.PIPE) as program:
        assert program.stdout is not None and program.stdout.readline() == b"0 0\n"
        began = time.perf_counter()
    return time.perf_counter() - began


def limit_of(name: str, ours: Ours, run: dict[str, Any], cache: Path) -> float:
    alone = only(ours.spec, [run["winner"]]) | {"iterations": 1}
    fixed = Ours(ours.binary, ours.scratch, alone).brute_force(cache, "--finalists", "0")[0]["wall"]
    launches = sum(run["times"].values()) / 1e3
    compiles = max(sum(run["compiles"]) / run["node"]["cores"], *run["compiles"])
    if name not in ON_A_GPU:
        return float(compiles + launches)
    closing = min(seconds_to_close_gpu() for _ in range(3))
    return float(max(compiles + closing, fixed + launches))


def loss_of(ours: Ours, winner: str, timings: list[dict[str, float]], cache: Path) -> float:
    """How far the winner is behind the best, when both tuners' best are timed at length."""
    best = (sorted(times, key=times.__getitem__)[:RIVALS] for times in timings)
    launches = min(max(round(LONG_MS / timings[0][winner]), 5), 2000)
    runs = ours.time_alike({winner}.union(*best), cache, launches)
    medians = {key: statistics.median(times) for key, times in runs.items()}
    return medians[winner] / min(medians.values()) - 1


def row(name: str, binary: Path, scratch: Path, peer_limit: float) -> str:
    spec = ROWS[name]
    ours, cache = Ours(binary, scratch, spec), scratch / "cache"
    # A machine's first use of its driver and compiler is slow for either tuner.
    ours.finish("tune", ours.new_directory(), "--max-evaluations", "1", "--finalists", "0")
    run, _ = ours.brute_force(cache)
    limit = limit_of(name, ours, run, cache)
    timings, wall, peer_cells = [run["times"]], run["wall"], "| | "
    peer_seconds = ""
    if peer_limit > 0:
        seconds, was_stopped = peer_tuner.run_apart(spec, scratch / "peer.json", peer_limit)
        entries = peer_tuner.recorded(scratch / "peer.json").values()
        verifying = sum(entry.get("verification_time", 0) for entry in entries) / 1e3
        worked = (entry for entry in entries if isinstance(entry.get("time"), float))
        timings.append({key_of(spec, entry): entry["time"] for entry in worked})
        over = "over " if was_stopped else ""
        peer_seconds = f"{over}{seconds:.1f} s"
        peer_cells = f"| {over}{seconds / wall:.1f}x | {over}{(seconds - verifying) / wall:.1f}x "
    loss = loss_of(ours, run["winner"], timings, cache)
    (scratch / "summary.json").write_text(json.dumps(run))
    return (
        f"| {name} | {sum(run['outcomes'].values())} | {peer_seconds} | {wall:.2f} s {peer_cells}"
        f"| {limit:.2f} s | {wall / limit - 1:.0%} | {loss:.2%} |"
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ON_A_GPU))
    parser.add_argument(
        "--peer-limit", type=float, default=600, help="in seconds; 0 skips the peer"
    )
    parser.add_argument("--keep", type=Path, help="a directory for the runs and the peer's results")
    arguments = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.rows:
            scratch = (arguments.keep or Path(temporary)).resolve() / name
            scratch.mkdir(parents=True)
            print(row(name, arguments.binary, scratch, arguments.peer_limit), flush=True)


if __name__ == "__main__":
    main()
