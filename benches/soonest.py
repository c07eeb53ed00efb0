#!/usr/bin/env python3
"""Time to a configuration within 3% of the optimum, with both tools replaying the same recordings.

Needs Kernel Tuner 1.5.0 and no GPU. The peer evaluates one configuration at a time, as it does on
one GPU; we have 16 in flight, as on a node with 16 cores. Neither is charged for its own thinking.
"""

import gzip
import json
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import peer_tuner
from harness import DATA, EXAMPLES, command_line, finish, public, tasks
from peer_problems import Spec, key_of, near_the_best

# The peer's strongest, on these recordings or on our own convolution.
STRATEGIES = ["adaptive_tabu_greywolf", "genetic_algorithm", "hybrid_vndx", "simulated_annealing"]
SEEDS = range(5)
BUDGET = 400


def ours(binary: Path, spec: Spec, cache: Path, seed: int, good: set[str]) -> float:
    run = cache.parent / f"run-{seed}"
    limits = ["--parallel", 16, "--max-evaluations", BUDGET, "--finalists", 0]
    finish(binary, "replay", cache, "--json", "--seed", seed, "--output", run, *limits)
    return next((r["at"] for r in tasks(run) if key_of(spec, r["parameters"]) in good), math.inf)


def compare(binary: Path, recording: Path, scratch: Path) -> dict[str, float]:
    """The median seconds of each tool or strategy."""
    document: dict[str, Any] = json.loads(gzip.decompress(recording.read_bytes()))
    cache = scratch / "cache.json"
    cache.write_text(json.dumps(document))
    times = {k: e["time"] for k, e in document["cache"].items() if isinstance(e["time"], float)}
    good = near_the_best(times)
    shape = json.loads((DATA / "t1/hub/convolution.json").read_text())
    spec = {
        # The peer wants a source even to replay, but never reads it.
        "kernel": {
            "name": document["kernel_name"],
            "file": str(EXAMPLES / "convolution/convolution.cu"),
        },
        "problem_size": document["problem_size"],
        "parameters": document["tune_params"],
        "restrictions": [c["Expression"] for c in shape["ConfigurationSpace"]["Conditions"]],
    }
    seconds = {"ours": [ours(binary, spec, cache, seed, good) for seed in SEEDS]}
    for name in STRATEGIES:
        seconds[name] = [peer_tuner.replay(spec, cache, name, seed, good, BUDGET) for seed in SEEDS]
    return {name: statistics.median(runs) for name, runs in seconds.items()}


def main() -> None:
    binary = command_line(__doc__).parse_args().binary
    rows = []
    for recording in public("recorded/convolution/*.json.gz"):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(binary, recording, Path(scratch)))
        print(recording.name, {name: round(s, 1) for name, s in rows[-1].items()}, flush=True)
    for name in STRATEGIES:
        ratios = [row[name] / row["ours"] for row in rows]
        each = ", ".join(f"{ratio:.1f}" for ratio in ratios)
        print(f"{name}: {statistics.median(ratios):.1f}x later than ours (median of {each})")


if __name__ == "__main__":
    main()
