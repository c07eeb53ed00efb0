#!/usr/bin/env python3
"""Measures what sharing one NVIDIA GPU gains and costs.

jobs    four small training jobs under MPS, against the same four time-sliced (needs nvcc)
tuning  the winner found under --mps-share 25, against the one found with the GPU unshared
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import EXAMPLES, command_line, records

LEAST_SPEED_UP = 3.5
MOST_LOSS = 0.02


class Tool:
    """The binary, in a scratch directory with one compile cache, on the first GPU."""

    def __init__(self, binary: Path, directory: Path) -> None:
        self.binary = binary
        self.directory = directory
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        self.environment = os.environ | {
            "CUDA_VISIBLE_DEVICES": gpu,
            "KTUNE_CACHE_DIR": str(directory / "cache"),
        }

    def run(self, *arguments: str) -> tuple[Any, float]:
        """Gives the JSON that it printed, and its wall time."""
        fresh = [] if arguments == ("plan",) else ["--fresh"]
        start = time.perf_counter()
        done = subprocess.run(
            [self.binary, "--json", "--quiet", *fresh, *arguments],
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            check=True,
        )
        return json.loads(done.stdout), time.perf_counter() - start


def jobs(tool: Tool, seconds: float) -> bool:
    source = EXAMPLES / "mps-jobs/train.cu"
    nvcc = ["nvcc", "-O2", "-arch=native", "-o", "train", str(source)]
    subprocess.run(nvcc, cwd=tool.directory, env=tool.environment, check=True)
    trial_epochs = 500
    tool.run(
        "run", "--repeat", "1", "-o", "trial", "--", "./train", "0.002", "1", f"{trial_epochs}"
    )
    trial_seconds = float((tool.directory / "trial/logs/0.out").read_text().split("seconds=")[1])
    epochs = round(trial_epochs * seconds / trial_seconds)
    lines = [f"./train 0.002 {seed} {epochs}\n" for seed in range(4)]
    (tool.directory / "jobs.txt").write_text("".join(lines))

    _, shared = tool.run("--mps-share", "25", "run", "jobs.txt", "-o", "mps")
    _, sliced = tool.run("--jobs-per-gpu", "4", "run", "jobs.txt", "-o", "sliced")
    print(f"four jobs of {epochs} epochs ({seconds:g} s each alone), whole command:")
    print(f"  --jobs-per-gpu 4  {sliced:6.2f} s")
    print(f"  --mps-share 25    {shared:6.2f} s  {sliced / shared:.2f}x sooner")
    return sliced / shared >= LEAST_SPEED_UP


def time_alone(tool: Tool, spec: str, winners: list[dict[str, Any]], rounds: int) -> list[float]:
    """Times the configurations in turn on the whole GPU, apart from the runs that chose them."""
    times: list[list[float]] = [[] for _ in winners]
    for _ in range(rounds):
        for winner, samples in zip(winners, times, strict=True):
            settings = [
                word for item in winner.items() for word in ("--set", "{}={}".format(*item))
            ]
            samples.append(tool.run("once", spec, *settings)[0]["best"]["objective"])
    return [statistics.median(samples) for samples in times]


def tuning(tool: Tool, example: str, options: argparse.Namespace) -> bool:
    spec = str(EXAMPLES / example / "spec.yaml")
    search = ["tune", spec, "--strategy", "random_sample", "--seed", str(options.seed)]
    search += ["--max-evaluations", str(options.evaluations)]
    alone, _ = tool.run(*search, "-o", f"{example}-alone")
    shared, _ = tool.run(*search, "-o", f"{example}-shared", "--mps-share", "25")
    winners = [run["best"]["parameters"] for run in (alone, shared)]
    agreement = next(records(tool.directory / f"{example}-shared", "verdict"))["rank_agreement"]
    print(f"{example}, {shared['evaluated']} configurations; rank agreement {agreement}:")
    if winners[0] == winners[1]:
        print(f"  the same winner: {winners[0]}")
        return True
    times = time_alone(tool, spec, winners, options.rounds)
    loss = times[1] / times[0] - 1
    print(f"  unshared        {times[0]:.4f} ms          {winners[0]}")
    print(f"  --mps-share 25  {times[1]:.4f} ms {loss:+7.2%}  {winners[1]}")
    return loss <= MOST_LOSS


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("part", choices=["jobs", "tuning"])
    parser.add_argument("--directory", type=Path, help="keep the runs and the compile cache here")
    parser.add_argument("--seconds", type=float, default=8, help="of each job, run alone")
    parser.add_argument("--evaluations", type=int, default=90)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="of timing two unlike winners")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (options.directory or Path(scratch)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        tool = Tool(options.binary, directory)
        plan, _ = tool.run("plan")
        print(f"{plan['gpus'][0]['model']}, driver {plan['driver']}, {plan['cores']} cores")
        if options.part == "jobs":
            met = [jobs(tool, options.seconds)]
        else:
            met = [tuning(tool, example, options) for example in ("vector-add", "convolution")]
    print("target met" if all(met) else "TARGET MISSED")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
