#!/usr/bin/env python3
"""Tunes the same kernels with ktune-slurm and with Kernel Tuner 1.5.0, and compares them.

Both verify every configuration, and all JIT caches are off. Each stage adds to RESULTS/results.json
as it ends, and may use what an earlier invocation left there.

cold     our brute force with an empty cache
peer     the peer's brute force, which leaves its cache file in RESULTS, and goes on from there
         if --peer-limit stopped it
warm     `compile`, then five brute forces on an otherwise quiet node
retime   all the winners, timed alike
soonest  our search from a cold start, until it is within 3% of the optimum
replay   the peer's strategies likewise, from its recorded times; needs no GPU
"""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peer_tuner
from harness import command_line
from peer_ours import Ours, Record
from peer_problems import PROBLEMS, near_the_best

STAGES = ["cold", "peer", "warm", "retime", "soonest", "replay"]
SEARCH_STAGES = ["soonest", "replay"]
REPEATS = 5
REPLAYS = 15
PEER_WARM_UP = 4


class Bench:
    """The stages for one problem. Each gives what is stored under its name."""

    def __init__(
        self, name: str, options: argparse.Namespace, scratch: Path, stored: Record
    ) -> None:
        self.name = name
        self.options = options
        self.stored = stored
        self.spec = PROBLEMS[name]
        self.ours = Ours(options.binary, scratch, self.spec)
        self.filled_cache = self.ours.new_directory()
        self.peer_cache = options.results.resolve() / f"peer-{name}.json"

    def cold(self) -> Record:
        # Each tool first runs briefly, so that neither is timed reading its libraries from disk.
        self.ours.brute_force(self.ours.new_directory(), "--max-evaluations=1", "--finalists=0")
        summary, run = self.ours.brute_force(self.ours.new_directory())
        shutil.copy(run / "journal.jsonl", self.options.results / f"cold-{self.name}.jsonl")
        return summary

    def peer(self) -> Record:
        earlier = self.stored.get("peer", {})
        if not earlier.get("stopped"):
            earlier = {}
            self.peer_cache.unlink(missing_ok=True)
        peer_tuner.run_apart(self.spec, self.ours.new_directory() / "warm-up.json", PEER_WARM_UP)
        wall, stopped = peer_tuner.run_apart(self.spec, self.peer_cache, self.options.peer_limit)
        wall += earlier.get("wall", 0)
        entries = peer_tuner.recorded(self.peer_cache)
        times = {key: entry["time"] for key, entry in entries.items() if "__error__" not in entry}
        costs = {cost: sum(e[cost] for e in entries.values()) / 1e3 for cost in peer_tuner.COSTS}
        winner = min(times, key=times.__getitem__)
        summary = {"wall": wall, "evaluated": len(entries), "winner": winner, "times": times}
        return summary | costs | {"stopped": stopped}

    def warm(self) -> Record:
        target = self.stored["cold"]["node"]["slots"][0]["target"]
        # OpenCL compiles only for a device at hand, so there a first run fills the cache.
        command, *options = ["compile", "--arch", target] if target.startswith("sm_") else ["tune"]
        options += ["--strategy", "brute_force"]
        _, compiling, _ = self.ours.finish(command, self.filled_cache, *options)
        runs = [self.ours.brute_force(self.filled_cache)[0] for _ in range(REPEATS)]
        return {"compiling": compiling, "runs": runs}

    def retime(self) -> Record:
        runs = [
            self.stored.get("cold"),
            self.stored.get("peer"),
            *self.stored.get("warm", {}).get("runs", []),
        ]
        return self.ours.time_alike({run["winner"] for run in runs if run}, self.filled_cache)

    def good(self) -> set[str]:
        """The configurations near the optimum, by their median over the quiet runs."""
        runs = [run["times"] for run in self.stored["warm"]["runs"]]
        return near_the_best({key: statistics.median(run[key] for run in runs) for key in runs[0]})

    def soonest(self) -> Record:
        # With a budget that covers the space we would choose brute force, and not search at all.
        budget = len(self.stored["cold"]["times"]) - 1
        good = self.good()
        seconds = [self.ours.seconds_until(good, seed, budget) for seed in range(1, REPEATS + 1)]
        return {"good": sorted(good), "seconds": seconds}

    def replay(self) -> Record:
        good, found = self.good(), {}
        for strategy in peer_tuner.STRATEGIES:
            try:
                found[strategy] = [
                    peer_tuner.replay(self.spec, self.peer_cache, strategy, seed, good)
                    for seed in range(REPLAYS)
                ]
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                print(f"the peer's {strategy} fails on this space: {error!r}", file=sys.stderr)
        return found


def disagreement(some: dict[str, float], others: dict[str, float]) -> float:
    """The 95th percentile of the relative differences."""
    differences = sorted(abs(some[key] / others[key] - 1) for key in some.keys() & others.keys())
    return differences[math.ceil(0.95 * len(differences)) - 1]


def cold_figures(stored: Record) -> Iterator[str]:
    cold = stored["cold"]
    node, compiles = cold["node"], cold["compiles"]
    yield f"{node['slots'][0]['class']['model']}, {node['cores']} cores, {dict(node['software'])}"
    yield f"ours, cold: {cold['wall']:.2f} s (search over at {cold['search_ended']:.2f} s), {cold['outcomes']}"
    limit = max(sum(compiles) / node["compilers"], *compiles)
    yield (
        f"limit: {limit:.2f} s (compiles: sum {sum(compiles):.1f} s, longest {max(compiles):.2f} s); "
        f"wall time is {cold['wall'] / limit - 1:.1%} above it"
    )


def peer_figures(stored: Record) -> Iterator[str]:
    peer = stored["peer"]
    costs = ", ".join(f"{cost} {peer[cost]:.1f} s" for cost in peer_tuner.COSTS)
    yield f"peer, cold: {peer['wall']:.1f} s for {peer['evaluated']} configurations ({costs})"
    cold = stored["cold"]
    if peer["evaluated"] != sum(cold["outcomes"].values()):
        yield "THE PEER DID NOT COVER THE SAME SPACE: if --peer-limit stopped it, speed-ups are lower bounds"
    unverified = (peer["wall"] - peer["verification_time"]) / cold["wall"]
    yield f"speed-up: {peer['wall'] / cold['wall']:.1f}x ({unverified:.1f}x if the peer's verifying were free)"


def warm_figures(stored: Record) -> Iterator[str]:
    runs = stored["warm"]["runs"]
    hold = statistics.median(run["wall"] for run in runs)
    yield (
        f"after `compile` ({stored['warm']['compiling']:.1f} s): the job takes {hold:.2f} s, "
        f"and the first compiled {len(runs[0]['compiles'])} more"
    )
    quiet = {
        key: statistics.median(run["times"][key] for run in runs[1:]) for key in runs[0]["times"]
    }
    busy, again = (
        disagreement(stored["cold"]["times"], quiet),
        disagreement(runs[0]["times"], quiet),
    )
    yield f"against quiet timings, at the 95th percentile: busy {busy:.2%}, quiet again {again:.2%}"
    yield f"the GPU is held {stored['peer']['wall'] / hold:.0f}x less long than by the peer"


def winner_figures(stored: Record) -> Iterator[str]:
    times = {key: statistics.median(rounds) for key, rounds in stored["retime"].items()}
    if "warm" in stored:
        winners = [times[run["winner"]] for run in stored["warm"]["runs"]]
        yield f"{len(winners)} repeats' winners lie within {max(winners) / min(winners) - 1:.2%}"
    ours, theirs = stored["cold"]["winner"], stored["peer"]["winner"]
    yield (
        f"winners timed alike: ours ({ours}) {times[ours]:.5f} ms, the peer's ({theirs}) "
        f"{times[theirs]:.5f} ms: {times[ours] / times[theirs] - 1:+.2%}"
    )


def search_figures(stored: Record) -> Iterator[str]:
    seconds = stored["soonest"]["seconds"]
    ours = statistics.median(seconds)
    each = ", ".join(f"{took:.2f}" for took in seconds)
    yield f"to one of the {len(stored['soonest']['good'])} within 3%: ours {ours:.2f} s (median of {each})"
    theirs, strategy = min(
        (statistics.median(runs), name) for name, runs in stored["replay"].items()
    )
    yield f"the peer's best, {strategy}, replayed without start-up: {theirs:.1f} s: {theirs / ours:.1f}x"


def report(results: Record) -> None:
    for name, stored in results.items():
        print(f"\n{name}")
        for figures in [cold_figures, peer_figures, warm_figures, winner_figures, search_figures]:
            try:
                for line in figures(stored):
                    print(f"  {line}")
            except KeyError as missing:
                if missing.args[0] not in STAGES:
                    print(f"  the stages are from different runs: {missing} is missing")


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument(
        "--problems", nargs="+", choices=PROBLEMS, default=["vector-add", "convolution"]
    )
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument(
        "--peer-limit", type=float, default=900, help="seconds for each of its runs"
    )
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    file = options.results / "results.json"
    results: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.problems:
            bench = Bench(name, options, Path(scratch), results.setdefault(name, {}))
            # Most of vector-add's configurations are near its optimum, so there is nothing to find.
            skipped = SEARCH_STAGES if name == "vector-add" else []
            for stage in (
                stage for stage in STAGES if stage in options.stages and stage not in skipped
            ):
                began = time.perf_counter()
                run: Callable[[], Record] = getattr(bench, stage)
                try:
                    bench.stored[stage] = run()
                except (
                    LookupError,
                    OSError,
                    RuntimeError,
                    TypeError,
                    ValueError,
                    subprocess.SubprocessError,
                ):
                    # Time on a GPU is too dear to give up the other stages.
                    traceback.print_exc()
                    failed = True
                file.write_text(json.dumps(results))
                print(
                    f"{name} {stage}: {time.perf_counter() - began:.1f} s",
                    file=sys.stderr,
                    flush=True,
                )
    report(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
