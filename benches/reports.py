#!/usr/bin/env python3
"""Measures the journal and its readers on runs of many results.

Each run is a replay of a made-up recording, so that storing and reading are most of the work.
For Chromium only the wall time is whole: its other figures leave out its helper processes.
"""

import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from harness import command_line, finish

NAMES = ["a", "b", "c", "d", "e", "f"]
OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def write_recording(path: Path, results: int) -> None:
    draw = random.Random(1)
    head = {
        "device_name": "made up",
        "kernel_name": "many",
        "tune_params_keys": NAMES,
        "tune_params": {name: list(range(10)) for name in NAMES},
        "objective": "time",
    }
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "cache": {')
        for number in range(results):
            values = [int(digit) for digit in f"{number:06}"]
            mean = 1 + sum((value - 4) ** 2 / (9 + 9 * at) for at, value in enumerate(values))
            times = [mean * draw.gauss(1, 0.01) for _ in range(7)]
            entry = {**dict(zip(NAMES, values)), "time": mean, "times": times, "compile_time": 500}
            key = ",".join(map(str, values))
            file.write(f'{"," if number else ""}\n"{key}": {json.dumps(entry)}')
        file.write("}\n}")


def measure(label: str, command: list[str]) -> None:
    done = finish(*command, keep_output=False)
    print(f"  {label:28}{done.seconds:8.3f} s{done.cpu_seconds:8.3f} s of CPU{done.mib:6.0f} MiB")


def open_in_chromium(label: str, page: str, scratch: Path) -> None:
    if chromium := shutil.which("chromium"):
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        profile = f"--user-data-dir={tempfile.mkdtemp(dir=scratch)}"
        picture = f"--screenshot={scratch / 'page.png'}"
        measure(label, [chromium, *OFFLINE, *as_root, profile, picture, page])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("results", type=int, nargs="*", default=[100, 100_000, 1_000_000])
    args = parser.parse_args()
    for results in args.results:
        if not 0 < results <= 10 ** len(NAMES):
            sys.exit("give between 1 and 1000000 results")
        with tempfile.TemporaryDirectory() as directory:
            scratch = Path(directory)
            recording, run = scratch / "recording.json", scratch / "run"
            write_recording(recording, results)
            print(f"{results:,} results")
            replay = [args.binary, "replay", str(recording), "--strategy", "brute_force"]
            measure("replay, storing nothing", replay)
            measure("replay, journal and report", [*replay, "--output", str(run)])
            for command in ["status", "report", "export"]:
                measure(command, [args.binary, command, str(run)])
            open_in_chromium("Chromium, a blank page", "about:blank", scratch)
            open_in_chromium("Chromium, the report", (run / "report.html").as_uri(), scratch)
            for name in ["journal.jsonl", "report.html"]:
                print(f"  {name:28}{(run / name).stat().st_size / 2**20:8.2f} MiB")


if __name__ == "__main__":
    main()
