#!/usr/bin/env python3
"""Times building the spaces of public T1 files, and starting a search over the largest.

Each figure is of the whole process, from `wait4`.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from harness import command_line, finish, public

FILES = ("hub/gemm.json", "hub/hotspot.json", "hub/hotspot-widened.json", "bat/FFT-CAFF.json")


def measure(*command: object) -> tuple[Any, str]:
    """The command's JSON, and its wall time, CPU time and peak memory as table cells."""
    done = finish(*command)
    return done.json(), f"{done.seconds:.2f} s | {done.cpu_seconds:.2f} s | {done.mib:.0f} MiB"


def search_spec(t1: Path) -> str:
    """A spec with the T1 file's parameters, around a command that does nothing."""
    listed = json.loads(t1.read_text())["ConfigurationSpace"]["TuningParameters"]
    lines = [f"  {parameter['Name']}: {parameter['Values']}" for parameter in listed]
    return "\n".join(['command: ["true"]', "parameters:", *lines, ""])


def main() -> None:
    parser = command_line(__doc__)
    args = parser.parse_args()
    files = {name: public(f"t1/{name}")[0] for name in FILES}

    print("| Space | Product | Valid | Wall | CPU | Peak memory |\n|---|---|---|---|---|---|")
    for name in FILES:
        count, cells = measure(args.binary, "check", "--space-only", "--json", files[name])
        print(f"| {name} | {count['cartesian']:,} | {count['valid']:,} | {cells} |")

    print(f"\n| A whole run over {FILES[-1]} | Wall | CPU | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        spec = Path(directory, "spec.yaml")
        spec.write_text(search_spec(files[FILES[-1]]))
        for budget in (1, 200):
            options = ["--max-evaluations", budget, "--output", Path(directory, str(budget))]
            tally, cells = measure(args.binary, spec, *options, "--json")
            print(f"| bayes_opt, budget {tally['evaluated']} | {cells} |")


if __name__ == "__main__":
    main()
