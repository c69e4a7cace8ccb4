#!/usr/bin/env python3
"""Has `serve` journal the stream benchmark's events, and then times every command that reads that journal.

Run it with `PYTHONPATH=benches/streams`. A wrong count or a wrong story ends it.
"""

import argparse
import gc
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import bench
import servers
from workload import Run, Workload, stamp

KEPT_OUTPUT_BYTES = 1 << 20


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    lines: int
    output: bytes


class History(NamedTuple):
    events: int
    commands: int
    grants: int
    served_per_second: float
    halfway: str
    runs: dict[str, Run]


def measure(command: list[str]) -> Measured:
    """From the start of the process to its exit, with all of its output read."""
    began, lines, output = time.monotonic(), 0, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        for chunk in iter(partial(os.read, process.stdout.fileno(), KEPT_OUTPUT_BYTES), b""):
            lines += chunk.count(b"\n")
            output += chunk[: KEPT_OUTPUT_BYTES - len(output)]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    require(process.returncode == 0, f"{command} exited with {process.returncode}: {output[:1000]!r}")
    return Measured(time.monotonic() - began, usage.ru_maxrss / 1024, lines, output)


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


def make_history(brokers: str, server: servers.Server, options: argparse.Namespace) -> History:
    """Its rate is taken as the stream benchmark takes it: each wave appears at once, and the first are a warm-up."""
    commands, workload = bench.Commands(brokers, server), Workload(options.runs, seed=1)
    settings: dict[str, str | int] = {"transactional.id": "audit", "queue.buffering.max.messages": 0}
    to = bench.producer(brokers, settings | {"transaction.timeout.ms": 600_000})
    to.init_transactions()
    waves: list[tuple[int, float]] = []
    grants, halfway, runs = 0, "", {}
    while (events := sum(count for count, _ in waves)) < options.events:
        if events <= options.events / 2:
            halfway = stamp(datetime.now(UTC))
        if workload.stopped:
            runs["a recent run"] = workload.stopped[-1]
        waves.append(bench.burst(to, workload, commands))
        grants += 2 * len(workload.live) + len(workload.late_grants)
    commands.finish()
    runs |= {"an old run": workload.oldest[50], "a live run": workload.live[-1]}
    counts, seconds = zip(*waves[bench.WARM_UP_WAVES :], strict=True)
    return History(events, len(commands.seen), grants, sum(counts) / sum(seconds), halfway, runs)


def read_history(history: History, binary: str, brokers: str, launcher: Executor) -> None:
    def run(name: str, *arguments: str, times: int = 1) -> Measured:
        tries = [launcher.submit(measure, [binary, *arguments, "--brokers", brokers]).result() for _ in range(times)]
        seconds, peak = [each.seconds for each in tries], max(each.peak_mb for each in tries)
        median = statistics.median(seconds)
        print(f"{name:28} {median:7.2f} s, at most {max(seconds):6.2f} s {peak:6.0f} MB", flush=True)
        return tries[-1]._replace(seconds=median)

    replay = run("replay", "replay", times=3)
    require(replay.lines == history.commands, f"replay gave {replay.lines} commands")
    rate = history.events / replay.seconds
    print(f"replay: {rate:,.0f} events/s, {rate / history.served_per_second:.2f} times serve")

    for name, subject in history.runs.items():
        story = json.loads(run(f"explain {name}", "explain", subject.id, "--json", times=3).output)["stories"][0]
        told = {each["credential_ref"]: each["status"] for each in story["credentials"]}
        status = "live" if name == "a live run" else "closed"
        require(all(told.get(ref) == status for ref in subject.refs), f"the story of {name} is wrong: {story}")
    old = history.runs["an old run"]
    for option, asked in (("--credential", old.refs[0]), ("--actor", old.actor)):
        answer = run(f"explain {option}", "explain", option, asked)
        require(asked.encode() in answer.output, f"{option} is not explained")

    run("review, half the journal", "review", "--fail-on", "--format", "csv", "--to", history.halfway)
    rows = run("review", "review", "--fail-on", "--format", "csv").lines - 1
    require(rows == history.grants, f"the review has {rows} rows")
    verified = json.loads(run("replay --verify", "replay", "--verify", "--json").output)["verified"]
    require(verified == history.commands, f"{verified} commands were verified")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of runbound")
    parser.add_argument("--events", type=int, default=10_000_000, help="the least that the journal is to hold")
    parser.add_argument("--runs", type=int, default=100_000, help="runs that start in each wave")
    options = parser.parse_args()
    # Millions of tuples with no cycles among them: collecting would only slow the loading.
    gc.disable()
    servers.build_peer()
    brokers = servers.free_address()
    # A child's peak memory starts at its parent's, so the commands are started from a small process.
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as launcher,
        tempfile.TemporaryDirectory(prefix="runbound-bench-") as name,
        servers.running(servers.broker_command(brokers, Path(name)), Path(name) / "broker.log"),
    ):
        bench.create_topics(brokers)
        serve = servers.system_command(options.binary, brokers, Path(name))
        with servers.running(serve, Path(name) / "system.log") as server:
            history = make_history(brokers, server, options)
        print(f"{history.events:,} events, {history.grants:,} grants, {history.commands:,} commands")
        print(f"serve: {history.served_per_second:,.0f} events/s", flush=True)
        read_history(history, options.binary, brokers, launcher)


if __name__ == "__main__":
    main()
