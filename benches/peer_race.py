#!/usr/bin/env python3
"""Time to a configuration within 3% of the optimum, in the convolution example's whole space.

SURVEY is a finished brute force of examples/convolution/spec.yaml on this model of GPU. It says
where the optimum is; neither tool's search sees it. Each stage adds to RESULTS/race.json.

goal    times the survey's best again, alike, to settle which are within 3%
routes  replays each of the peer's strategies against the survey, and keeps what the median run
        tried; needs no GPU
ours    our default search, live, from a cold start
peer    the peer compiles, verifies and times the shortest routes, each in a process of its own;
        its start-up and its thinking are not counted
"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peer_tuner
from harness import command_line, finish
from peer_ours import Ours, Record
from peer_problems import key_of, near_the_best, only, whole_convolution

STAGES = ["goal", "routes", "ours", "peer"]
SPEC = whole_convolution()
CONTENDERS = 48
BUDGET = 400
REPLAYS = 15
SEARCHES = 9
# Few enough not to slow each other on 16 cores.
ROUTES = 4


class Race:
    """Each stage gives what is stored under its name."""

    def __init__(self, options: argparse.Namespace, scratch: Path, stored: Record) -> None:
        self.options = options
        self.stored = stored
        self.tuner = Ours(options.binary, scratch, SPEC)

    def exported(self, form: str) -> Path:
        file = self.tuner.new_directory() / "survey.json"
        exporting = finish(self.tuner.binary, "export", self.options.survey, "--format", form)
        file.write_bytes(exporting.printed)
        return file

    def goal(self) -> list[str]:
        results = json.loads(self.exported("json").read_text())
        times = {key_of(SPEC, r["parameters"]): r["time"] for r in results if r["outcome"] == "ok"}
        best = set(sorted(times, key=times.__getitem__)[:CONTENDERS])
        rounds = self.tuner.time_alike(best, self.tuner.new_directory())
        return sorted(near_the_best({key: statistics.median(rounds[key]) for key in best}))

    def routes(self) -> dict[str, list[str]]:
        """The median route of each strategy that mostly arrives, shortest first."""
        cache, good = self.exported("kernel-tuner"), set(self.stored["goal"])
        medians = {}
        for strategy in peer_tuner.STRATEGIES:
            tried = (
                peer_tuner.route(SPEC, cache, strategy, seed, good, BUDGET)
                for seed in range(REPLAYS)
            )
            arrived = sorted((list(route) for route in tried if good & route.keys()), key=len)
            print(f"{strategy}: arrives after {[len(route) for route in arrived]}", flush=True)
            if len(arrived) > REPLAYS // 2:
                medians[strategy] = arrived[REPLAYS // 2]
        return dict(sorted(medians.items(), key=lambda pair: len(pair[1])))

    def ours(self) -> list[float]:
        good = set(self.stored["goal"])
        return [self.tuner.seconds_until(good, seed, BUDGET) for seed in range(1, SEARCHES + 1)]

    def peer(self) -> Record:
        def follow(route: list[str]) -> Record:
            cache = self.tuner.new_directory() / "cache.json"
            peer_tuner.run_apart(only(SPEC, route), cache, self.options.peer_limit)
            entries = peer_tuner.recorded(cache).values()
            return {
                "evaluated": len(entries),
                "seconds": sum(map(peer_tuner.seconds_of, entries)),
                "verifying": sum(entry["verification_time"] for entry in entries) / 1e3,
            }

        shortest = dict(list(self.stored["routes"].items())[:ROUTES])
        with ThreadPoolExecutor(ROUTES) as pool:
            return dict(zip(shortest, pool.map(follow, shortest.values()), strict=True))


def report(stored: Record) -> None:
    ours = statistics.median(stored["ours"])
    each = ", ".join(f"{took:.2f}" for took in stored["ours"])
    print(f"to one of the {len(stored['goal'])} within 3%: ours {ours:.2f} s (median of {each})")
    for strategy, run in stored["peer"].items():
        length = len(stored["routes"][strategy])
        bound = "" if run["evaluated"] == length else "over "
        unverified = (run["seconds"] - run["verifying"]) / ours
        print(
            f"{strategy}: {run['evaluated']} of {length} evaluations in {run['seconds']:.1f} s: "
            f"{bound}{run['seconds'] / ours:.1f}x ({unverified:.1f}x if its verifying were free)"
        )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("survey", type=Path, metavar="SURVEY")
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--peer-limit", type=float, default=900, help="seconds for each route")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    file = options.results / "race.json"
    stored: Record = json.loads(file.read_text()) if file.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(options, Path(scratch), stored)
        for stage in (stage for stage in STAGES if stage in options.stages):
            stored[stage] = getattr(race, stage)()
            file.write_text(json.dumps(stored))
    if stored.keys() >= set(STAGES):
        report(stored)


if __name__ == "__main__":
    main()
