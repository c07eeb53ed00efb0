#!/usr/bin/env python3
"""Checks that ktune-slurm and Kernel Tuner 1.5.0 launch and judge an OpenCL kernel alike.

It needs pyopencl and any OpenCL driver, such as PoCL. The kernel writes down its own launch. What
it wrote under the peer becomes the output that we must verify, on every configuration.
"""

import collections
import contextlib
import io
import itertools
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from harness import ROOT, command_line
from peer_problems import Spec, buffer, integer, key_of
from peer_tuner import load_peer, numpy, space_options

WIDTH, HEIGHT = 101, 37
SPEC: Spec = {
    "kernel": {"name": "twice", "file": str(ROOT / "benches/peer_agreement.cl")},
    "parameters": {
        "block_size_x": [7, 48],
        "block_size_y": [1, 3],
        "tile_x": [1, 2, 5],
        "tile_y": [1.5, 2.0, 2.5],
    },
    "problem_size": [WIDTH, HEIGHT],
    "grid_div_x": ["block_size_x", "tile_x"],
    "grid_div_y": ["block_size_y", "tile_y"],
    "iterations": 1,
    "finalists": 0,
}


def under_the_peer(values: dict[str, Any]) -> tuple[str, list[int]]:
    """Its verdict and the launch. A failure ends its run, so each configuration gets its own."""
    peer = load_peer()
    matrix = numpy.arange(WIDTH * HEIGHT, dtype=numpy.float32)
    launch = numpy.zeros(8, numpy.int32)
    arguments = [numpy.zeros_like(matrix), matrix, launch, numpy.int32(WIDTH), numpy.int32(HEIGHT)]
    options = space_options(
        SPEC | {"parameters": {name: [value] for name, value in values.items()}}
    )
    try:
        results, _ = peer.tune_kernel(
            **options, arguments=arguments, answer=[2 * matrix, None, None, None, None]
        )
        verdict = str(results[0].get("__error__", "ok"))
    except (RuntimeError, sys.modules["pyopencl"].Error) as error:
        verdict = str(error)
    words = {
        "verification failed": "wrong_output",
        "BUILD_PROGRAM": "compile_failed",
        "INVALID_WORK_GROUP_SIZE": "launch_failed",
    }
    verdict = next((ours for theirs, ours in words.items() if theirs in verdict), verdict)
    if verdict not in ["ok", "wrong_output"]:
        return verdict, [0] * 8
    del options["tune_params"], options["restrictions"]
    return verdict, peer.run_kernel(**options, arguments=arguments, params=values)[2].tolist()


def under_ours(binary: Path, out: dict[str, object], launch: dict[str, object]) -> dict[str, str]:
    arguments = [
        buffer("out", WIDTH * HEIGHT, **out),
        buffer("matrix", WIDTH * HEIGHT, fill="i"),
        {"name": "launch", "type": "i32", "size": 8, **launch},
        integer("width", WIDTH),
        integer("height", HEIGHT),
    ]
    run = Path(tempfile.mkdtemp(dir="."))
    (run / "spec.yaml").write_text(json.dumps(SPEC | {"arguments": arguments}))
    common = ["--output", str(run / "run"), "--cache-dir", "cache", "--quiet"]
    subprocess.run(
        [binary, "tune", run / "spec.yaml", *common], stdout=subprocess.DEVNULL, check=False
    )
    rows = json.loads(subprocess.check_output([binary, "export", run / "run", "--format", "json"]))
    return {key_of(SPEC, row["parameters"]): row["outcome"] for row in rows}


def look_up(launches: dict[str, list[int]]) -> str:
    """An expression for element `i` of the configuration's launch."""
    position = "0"
    for name, values in SPEC["parameters"].items():
        choice = " + ".join(
            f"({at} if {name} == {value} else 0)" for at, value in enumerate(values)
        )
        position = f"({position}) * {len(values)} + {choice}"
    return f"{[number for launch in launches.values() for number in launch]}[({position}) * 8 + i]"


def main() -> int:
    binary = command_line(__doc__).parse_args().binary
    verdicts, launches = {}, {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            for choice in itertools.product(*SPEC["parameters"].values()):
                values = dict(zip(SPEC["parameters"], choice, strict=True))
                verdicts[key_of(SPEC, values)], launches[key_of(SPEC, values)] = under_the_peer(
                    values
                )
        launched = {key for key, launch in launches.items() if any(launch)}
        our_verdicts = under_ours(binary, {"expected": "2 * i"}, {})
        # One launch is given wrongly, to show that a difference would be seen.
        control = min(launched)
        alike = under_ours(binary, {}, {"expected": look_up(launches)})
        unlike = under_ours(binary, {}, {"expected": look_up(launches | {control: [1] * 8})})

    differing = [key for key in verdicts if our_verdicts.get(key) != verdicts[key]]
    moved = [key for key in launched if alike.get(key) != "ok"]
    for key in differing + moved:
        print(
            f"{key}: the peer {verdicts[key]} {launches[key]}; ours {our_verdicts.get(key)}, launch {alike.get(key)}"
        )
    print(
        f"verdicts: {len(verdicts) - len(differing)} of {len(verdicts)} alike, {dict(collections.Counter(verdicts.values()))}"
    )
    print(
        f"launches: {len(launched) - len(moved)} of {len(launched)} alike; a wrong one is {unlike.get(control)}"
    )
    return int(bool(differing or moved) or unlike.get(control) != "wrong_output")


if __name__ == "__main__":
    sys.exit(main())
