#!/usr/bin/env python3
"""Times building the spaces of public T1 files, and starting a search over the largest.

Each figure is of the whole process, from `wait4`.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FILES = ("hub/gemm.json", "hub/hotspot.json", "hub/hotspot-widened.json", "bat/FFT-CAFF.json")


def measure(*command: object) -> tuple[Any, str]:
    """The command's JSON, and its wall time, CPU time and peak memory as table cells."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(words)} failed with {process.returncode}")
        output.seek(0)
        document = json.load(output)
    cpu = usage.ru_utime + usage.ru_stime
    return document, f"{wall:.2f} s | {cpu:.2f} s | {usage.ru_maxrss / 1024:.0f} MiB"


def search_spec(t1: Path) -> str:
    """A spec with the T1 file's parameters, around a command that does nothing."""
    listed = json.loads(t1.read_text())["ConfigurationSpace"]["TuningParameters"]
    lines = [f"  {parameter['Name']}: {parameter['Values']}" for parameter in listed]
    return "\n".join(['command: ["true"]', "parameters:", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("KTUNE_DATA", ROOT / "../shared/data")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/ktune-slurm")
    parser.add_argument("--data", type=Path, default=Path(data))
    args = parser.parse_args()
    if not (args.data / "t1").is_dir():
        print("SKIPPED benches/space.py: the public data is absent; set KTUNE_DATA")
        return

    print("| Space | Product | Valid | Wall | CPU | Peak memory |\n|---|---|---|---|---|---|")
    for name in FILES:
        count, cells = measure(args.binary, "check", "--space-only", "--json", args.data / "t1" / name)
        print(f"| {name} | {count['cartesian']:,} | {count['valid']:,} | {cells} |")

    print(f"\n| A whole run over {FILES[-1]} | Wall | CPU | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        spec = Path(directory, "spec.yaml")
        spec.write_text(search_spec(args.data / "t1" / FILES[-1]))
        for budget in (1, 200):
            options = ["--max-evaluations", budget, "--output", Path(directory, str(budget))]
            tally, cells = measure(args.binary, spec, *options, "--json")
            print(f"| bayes_opt, budget {tally['evaluated']} | {cells} |")


if __name__ == "__main__":
    main()
