#!/usr/bin/env python3
"""Plain Ray actors, as the peer of startup.py and agents.py. Prints one JSON object.

Ray reports usage and probes cloud metadata addresses, so this script runs it only in fresh
network and PID namespaces with nothing but loopback. That needs root. Install Ray with:

    python3 -m pip install --target .deps/ray ray
"""

import argparse
import compileall
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time

from harness import ROOT

RAY = ROOT / ".deps" / "ray"
IN_FLIGHT_PER_ACTOR = 64


class Evaluator:
    def evaluate(self, number: int) -> int:
        return number


def measure(actors: int, calls: int) -> dict[str, float]:
    """Runs this script in its namespaces; empty if Ray is not installed."""
    if not RAY.exists():
        print(f"no Ray in {RAY}, so it is left out", file=sys.stderr)
        return {}
    # Without bytecode, Ray would start far more slowly than it does for its users.
    compileall.compile_dir(RAY, quiet=2)
    isolate = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    options = [f"--actors={actors}", f"--calls={calls}", f"--launched={time.time()}"]
    done = subprocess.run(
        [*isolate, sys.executable, __file__, *options],
        env={**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(RAY)},
        stdout=subprocess.PIPE,
        check=True,
    )
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures


def inside(actors: int, calls: int, launched: float) -> dict[str, float]:
    # Some kernels put idle tunnel devices in every namespace, so routes are the test.
    routes = [["ip", family, "route", "show", "table", "all"] for family in ("-4", "-6")]
    if os.getpid() != 1 or any(subprocess.check_output(command) for command in routes):
        sys.exit("refusing to start Ray outside its own empty namespaces")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        os.environ["HOME"] = scratch  # Ray keeps a token there.
        ray = importlib.import_module("ray")
        ray.init(
            address="local",
            num_cpus=actors,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address=socket.gethostbyname("localhost"),
            _temp_dir=scratch,
        )
        remote_class = ray.remote(Evaluator)
        pool = [remote_class.remote() for _ in range(actors)]
        warm_up = [actor.evaluate.remote(0) for actor in pool]
        ray.wait(warm_up, num_returns=1)
        first_result = time.time() - launched
        ray.get(warm_up)

        start = time.perf_counter()
        pending: list[object] = []
        window = actors * IN_FLIGHT_PER_ACTOR
        for number in range(calls):
            pending.append(pool[number % actors].evaluate.remote(number))
            if len(pending) >= window:
                ready, pending = ray.wait(pending, num_returns=window // 2)
                ray.get(ready)
        ray.get(pending)
        seconds = time.perf_counter() - start
        ray.shutdown()
    return {"first_result_seconds": first_result, "calls_a_second": calls / seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=4)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--launched", type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.launched is None:
        print(json.dumps(measure(args.actors, args.calls)))
    else:
        print(json.dumps(inside(args.actors, args.calls, args.launched)))


if __name__ == "__main__":
    main()
