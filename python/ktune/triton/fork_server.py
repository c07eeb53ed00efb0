"""Lets the workers of all a script's calls share one import of Triton and PyTorch, which takes seconds.

The first worker on a node starts a server, which does the imports and never opens a GPU. Each worker
then has the server fork a copy of itself. That copy takes over the worker's files, environment, cores
and process group, and does its work. The worker only waits, and ends in the same way as the copy.

The agent ends the server when the script has ended. It finds the server by its mark.
"""

from __future__ import annotations

import contextlib
import glob
import importlib
import json
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

# src/process/tree.rs describes both.
MARK = "KTUNE_PROCESS_MARK"
SERIES_MARK = "KTUNE_SERIES_MARK"
STREAMS = (0, 1, 2)
GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")
# The first byte of a request, and the answer when the copy is about to start.
HELLO = b"."


def delegate(start_server: Callable[[socket.socket, dict[str, str]], object], key: str) -> None:
    """Returns only if no server can do this process's work. Equal keys share a server."""
    mark = os.environ.get(SERIES_MARK)
    if mark is None:
        return
    address = f"\0ktune-{mark}{key}"
    # Of several workers that start together, only one can bind the address.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        start_server(listener, {**os.environ, MARK: mark})
    with socket.socket(socket.AF_UNIX) as link:
        try:
            link.connect(address)
            if not is_same_user(link):
                return
            socket.send_fds(link, [HELLO], STREAMS)
            link.sendall(json.dumps(describe_process()).encode() + b"\n")
            if link.recv(1) != HELLO:
                return
        except OSError:
            return
        code = int(link.makefile().read() or -signal.SIGKILL)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def is_same_user(link: socket.socket) -> bool:
    """Every user of the node can bind or reach the address."""
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def describe_process() -> dict[str, Any]:
    return {
        "arguments": sys.argv,
        "path": sys.path,
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "cores": sorted(os.sched_getaffinity(0)),
        "group": os.getpgrp(),
    }


def serve(
    listener: socket.socket, prepare: Callable[[], object], work: Callable[[], object]
) -> None:
    """The server. It calls `prepare` once, and `work` in each copy."""
    # As a child of the worker, or in its group, it would be ended with the worker.
    os.setpgid(0, 0)
    if os.fork():
        os._exit(0)
    # An exception ends the server. Its workers meet the error again, and report it.
    prepare()
    can_fork = not has_opened_gpu()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as link:
            if can_fork and is_same_user(link) and os.fork() == 0:
                listener.close()
                run_and_exit(lambda: supervise(link, work))


def has_opened_gpu() -> bool:
    """A GPU's driver does not work after a fork."""
    return any(os.path.realpath(it).startswith(GPU_FILES) for it in glob.glob("/proc/self/fd/*"))


def run_and_exit(work: Callable[[], object]) -> NoReturn:
    try:
        work()
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def supervise(link: socket.socket, work: Callable[[], object]) -> None:
    """Tells the worker how its copy has ended. Kills the copy if the worker ends first."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(link, 1, len(STREAMS))[1]
    with link.makefile() as reader:
        process = json.loads(reader.readline())
    copy = os.fork()
    if copy == 0:
        become(process, streams)
        link.sendall(HELLO)
        link.close()
        run_and_exit(work)
    for stream in streams:
        os.close(stream)

    may_kill = threading.Lock()

    def kill_when_closed() -> None:
        with contextlib.suppress(OSError):
            link.recv(1)
        with may_kill:
            os.kill(copy, signal.SIGKILL)

    threading.Thread(target=kill_when_closed, daemon=True).start()
    # Once the copy has been reaped, another process may get its id.
    os.waitid(os.P_PID, copy, os.WEXITED | os.WNOWAIT)
    may_kill.acquire()
    link.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))


def become(process: dict[str, Any], streams: list[int]) -> None:
    os.setpgid(0, process["group"])
    os.sched_setaffinity(0, process["cores"])
    os.chdir(process["directory"])
    os.environ.clear()
    os.environ.update(process["environment"])
    sys.argv, sys.path[:] = process["arguments"], process["path"]
    # The script may have made directories and modules since the server looked.
    importlib.invalidate_caches()
    for stream, number in zip(streams, STREAMS):
        os.dup2(stream, number)
        os.close(stream)
