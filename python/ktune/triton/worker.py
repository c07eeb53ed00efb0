"""A long-lived Python process on a node, which compiles or runs a Triton kernel.

It answers each line of JSON on its standard input with one line. src/backend/triton/ is the other side.
"""

from __future__ import annotations

import base64
import functools
import importlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..client import digest
from . import early_start, fork_server

START_SERVER = (
    "import sys; sys.path[:] = sys.argv[3:]; from ktune.triton import worker; worker.serve()"
)


def main() -> None:
    role, source = sys.argv[1:3]
    description = json.loads(Path(source).read_text())
    sys.path[1:] = description["path"]
    os.environ.update(description["environment"])
    found = [importlib.util.find_spec(name) for name in ("torch", "triton")]
    # Triton reads this variable as it is imported.
    imports = ([it and it.origin for it in found], os.environ.get("TRITON_INTERPRET"))
    key = digest(role, sys.executable, imports)[:16]
    fork_server.delegate(functools.partial(start_server, role), key)
    work()


def start_server(role: str, listener: socket.socket, environment: dict[str, str]) -> None:
    subprocess.run(
        [sys.executable, "-c", START_SERVER, role, str(listener.fileno()), *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[listener.fileno()],
        env=environment,
        check=False,
    )


def serve() -> None:
    """The fork server of one role."""
    role, listener = sys.argv[1:3]

    def prepare() -> None:
        hashing = early_start.hash_triton()
        if role == "runner":
            importlib.import_module("torch")
        hashing.join()

    def work_in_copy() -> None:
        importlib.import_module("triton.knobs").refresh_knobs()
        # The server's files of this package were the first worker's, and have been removed.
        for name in [name for name in sys.modules if name.partition(".")[0] == "ktune"]:
            del sys.modules[name]
        importlib.import_module(__name__).work()

    fork_server.serve(socket.socket(fileno=int(listener)), prepare, work_in_copy)


def work() -> None:
    role, source, *memory_files = sys.argv[1:]
    # What the kernel and its hooks print must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    description = json.loads(Path(source).read_text())
    packed = base64.b64decode(description["call"])

    def answer(message: object) -> None:
        print(json.dumps(message), file=answers, flush=True)

    server: Any
    try:
        if role == "compiler":
            from .compiler import Compiler

            server = Compiler(packed, description["target"])
        else:
            # Importing PyTorch takes seconds.
            if description["target"]:
                early_start.open_gpu()
            early_start.hash_triton()
            from .runner import Runner

            server = Runner(packed, memory_files, description["on_gpu"])
    except Exception as error:  # noqa: BLE001
        answer({"Err": f"{type(error).__name__}: {error}"})
        return
    answer({"Ok": None})
    for line in sys.stdin:
        ((method, arguments),) = json.loads(line).items()
        answer(getattr(server, method)(**arguments))
    # Closing a GPU context that has faulted could hang.
    os._exit(0)
