"""What every benchmark does to the binary: finds it, times it, and reads its journal."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
DATA = Path(os.environ.get("KTUNE_DATA", ROOT / "../shared/data"))


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    default = os.environ.get("KTUNE_BIN", str(ROOT / "target/release/ktune-slurm"))
    parser.add_argument("--binary", type=lambda path: Path(path).resolve(), default=default)
    return parser


def public(pattern: str) -> list[Path]:
    """Files of the public data, less those that repeat others in the T4 format."""
    files = sorted(file for file in DATA.glob(pattern) if "T4" not in file.name)
    if not files:
        raise SystemExit(f"SKIPPED: there is no {DATA / pattern}; set KTUNE_DATA")
    return files


@dataclass
class Finished:
    printed: bytes
    seconds: float
    cpu_seconds: float
    mib: float

    def json(self) -> Any:
        return json.loads(self.printed)


def finish(*command: object, keep_output: bool = True) -> Finished:
    """Runs a command that must succeed. The figures are of the whole process."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        stdout = output if keep_output else subprocess.DEVNULL
        began = time.perf_counter()
        process = subprocess.Popen(words, stdout=stdout, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read().decode()}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Finished(output.read(), seconds, cpu_seconds, usage.ru_maxrss / 1024)


def records(run: Path, kind: str) -> Iterator[Any]:
    """The journal's whole records of one kind, so far."""
    journal = run / "journal.jsonl"
    if journal.exists():
        with journal.open() as lines:
            whole = (json.loads(line) for line in lines if line.endswith("\n"))
            yield from (record[kind] for record in whole if kind in record)


def tasks(run: Path) -> list[Any]:
    """The results of the search itself, with no finals or calibration."""
    return [result for result in records(run, "result") if "purpose" not in result]


def one_of(configurations: Iterable[Mapping[str, object]]) -> str:
    """A restriction that admits just these. Each value is written as an expression."""
    terms = (
        " and ".join(f"{name} == {value}" for name, value in c.items()) for c in configurations
    )
    return " or ".join(f"({term})" for term in terms)
