#!/usr/bin/env python3
"""Gives a run's exports to Kernel Tuner itself, and checks what it makes of them.

    pip install kernel-tuner==1.5.0
    benches/formats.py RUN_DIRECTORY [--device NAME] [--size LABEL]

Kernel Tuner must load the cache in simulation mode and name our winner, the cache must survive
being reopened and closed, and the T4 file must pass the schema in Kernel Tuner's package.
"""

import importlib
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from harness import command_line, finish

kernel_tuner: Any = importlib.import_module("kernel_tuner")
jsonschema: Any = importlib.import_module("jsonschema")


def simulated_winner(path: Path) -> dict[str, Any]:
    cache = json.loads(path.read_text())
    names = cache["tune_params_keys"]

    def was_measured(given: Any) -> bool:
        # A lone parameter comes as its value.
        values = [given[name] for name in names] if isinstance(given, dict) else [given]
        return ",".join(map(str, values)) in cache["cache"]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results, environment = kernel_tuner.tune_kernel(
            cache["kernel_name"],
            f"__global__ void {cache['kernel_name']}() {{}}",
            cache.get("problem_size", 1),
            [],
            cache["tune_params"],
            restrictions=was_measured,
            objective=cache["objective"][0],
            objective_higher_is_better=cache["objective_higher_is_better"][0],
            cache=str(path),
            simulation_mode=True,
            quiet=True,
        )
    failures = sum("__error__" in result for result in results)
    print(f"Kernel Tuner simulated {len(results)} of {len(cache['cache'])}; {failures} had failed")
    return {name: environment["best_config"][name] for name in names}


def survives_reopening(path: Path) -> bool:
    before = json.loads(path.read_text())
    kernel_tuner.util.read_cache(str(path), open_cache=True)
    kernel_tuner.util.close_cache(str(path))
    return bool(json.loads(path.read_text()) == before)


def t4_faults(document: str) -> list[str]:
    schema_path = Path(kernel_tuner.__file__).parent / "schema/T4/1.0.0/results-schema.json"
    validator = jsonschema.Draft202012Validator(json.loads(schema_path.read_text()))
    return [error.message for error in validator.iter_errors(json.loads(document))]


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("directory")
    arguments, selection = parser.parse_known_args()

    def export(kind: str) -> str:
        words = ["export", arguments.directory, *selection, "--format", kind]
        return finish(arguments.binary, *words).printed.decode()

    ours = [task["parameters"] for task in json.loads(export("json")) if task["winner"]]
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache.json")
        cache.write_text(export("kernel-tuner"))
        theirs = simulated_winner(cache)
        reopens = survives_reopening(cache)
    faults = t4_faults(export("t4"))

    print(f"Our winner: {ours}\nIts winner: {[theirs]}")
    print(f"The cache survives reopening: {reopens}\nFaults in the T4 file: {faults[:5]}")
    return 0 if ours == [theirs] and reopens and not faults else 1


if __name__ == "__main__":
    sys.exit(main())
