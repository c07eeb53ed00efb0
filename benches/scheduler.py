#!/usr/bin/env python3
"""Replays recordings through the real scheduler, on its virtual clock. Needs no GPU."""

import gzip
import json
import tempfile
from pathlib import Path
from typing import Any

from harness import command_line, finish, public

SLOTS = 64
TASKS_PER_AGENT = 50

Json = dict[str, Any]


def replay(binary: Path, recording: Path, *options: str) -> Json:
    tally: Json = finish(binary, "replay", recording, "--json", "--quiet", *options).json()
    return tally


def compare(binary: Path, recording: Path) -> str:
    """One row: what stopping early saves and costs, and the makespan with and without predictions."""
    entries = json.loads(gzip.decompress(recording.read_bytes()))["cache"].values()
    timed = [entry for entry in entries if isinstance(entry["time"], float)]
    recorded = sum(sum(entry["times"]) for entry in timed) / 1000
    optimum = min(entry["time"] for entry in timed)
    longest = max(entry.get("compile_time", 0) for entry in entries) / 1000

    alone = replay(binary, recording, "--strategy", "brute_force")
    saved = 1 - alone["seconds"]["measure"] / recorded
    cells = [f"{saved:.1%}", f"{alone['best']['objective'] / optimum - 1:.2%}"]
    for scheduler in ("predictive", "eager"):
        options = ["--strategy", "brute_force", "--parallel", str(SLOTS), "--finalists", "0"]
        seconds = replay(binary, recording, *options, "--scheduler", scheduler)["seconds"]
        bound = max((seconds["compile"] + seconds["measure"]) / SLOTS, longest)
        cells.append(f"{seconds['wall'] / bound - 1:.1%}")
    name = f"{recording.parent.name}, {recording.name.split('.')[0]}"
    return f"| {name} | {' | '.join(cells)} |"


def many_agents(binary: Path, agents: int) -> str:
    """Tasks of about a second each, on a simulated agent for every slot."""
    rows, columns = range(agents), range(TASKS_PER_AGENT)
    cache = {
        f"{x},{y}": {"x": x, "y": y, "time": 1.0, "compile_time": 750 + (x * 31 + y * 17) % 500}
        for x in rows
        for y in columns
    }
    header = {"device_name": "none", "kernel_name": "none", "problem_size": 1, "objective": "time"}
    parameters = {"x": list(rows), "y": list(columns)}
    document = header | {"tune_params_keys": ["x", "y"], "tune_params": parameters, "cache": cache}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "cache.json"
        path.write_text(json.dumps(document))
        tally = replay(binary, path, "--strategy", "brute_force", "--parallel", str(agents))
    return (
        f"{agents} agents, {tally['evaluated']} tasks: slots {tally['slot_use']:.1%} busy for "
        f"{tally['seconds']['wall']:.1f} simulated seconds, which took "
        f"{tally['search_cpu_seconds']:.1f} s of one core"
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--agents", type=int, default=4096, help="how many to simulate")
    arguments = parser.parse_args()
    print("| Recording | Measuring saved | Winner's loss | Over the bound | With eager |")
    print("|---|---|---|---|---|")
    for recording in public("recorded/*/*.json.gz"):
        print(compare(arguments.binary, recording), flush=True)
    print(many_agents(arguments.binary, arguments.agents))


if __name__ == "__main__":
    main()
