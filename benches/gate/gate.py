#!/usr/bin/env python3
"""The gate's latency at a steady rate, and AuthZEN's request rate beside that of /healthz. It needs `wrk`.

ops/test-servers run kafka -- benches/gate/gate.py target/release/runbound
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

RUNS = 20_000
REQUESTS_PER_SECOND = 2_000
WARM_UP_SECONDS = 10
MEASURED_SECONDS = 20
CONNECTIONS = 64
TOKEN = secrets.token_hex(16)
SETTINGS = """
kafka = {{ brokers = "{brokers}", prefix = "{topic}" }}
sources = [{{ topic = "{topic}", roles = ["orchestrator"] }}]
http.tokens = [{{ name = "bench", token_env = "BENCH_TOKEN", roles = ["orchestrator", "broker"] }}]
"""
# The script asks about every run in turn, and counts the answers that are not an allowance.
WRK_SCRIPT = """
local calls, next_call, threads = {{}}, 0, {{}}
wrong = 0
function setup(thread) table.insert(threads, thread) end
function init()
  for run = 0, {runs} - 1 do
    calls[run] = wrk.format("{method}", nil, {{Authorization = "Bearer {token}"}}, string.format([[{body}]], run))
  end
end
function request() next_call = (next_call + 1) % {runs}; return calls[next_call] end
function response(status, headers, body) if not body:find([[{expected}]], 1, true) then wrong = wrong + 1 end end
function done() print("wrong answers: " .. threads[1]:get("wrong")) end
"""
QUESTION = '{"subject":{"type":"run","id":"run-%d"},"action":{"name":"read"},"resource":{"type":"crm","id":"deals/7"}}'


def start_runs(url: str) -> None:
    terms = {"type": "run.started", "purpose": "sales", "allowed_actions": ["read"], "resource_scope": ["deals/*"]}
    for first in range(0, RUNS, 1000):
        events = [terms | {"run_id": f"run-{run}", "actor_id": f"user-{run}"} for run in range(first, first + 1000)]
        urlopen(Request(f"{url}/v1/events", json.dumps(events).encode(), {"Authorization": f"Bearer {TOKEN}"})).close()


async def gate_delays(port: int) -> list[float]:
    """Milliseconds from when each request was due until its answer, so that a stall counts for all that it holds up."""
    delays: list[float] = []
    began = time.monotonic() + 0.5

    async def caller(first: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in range(first, REQUESTS_PER_SECOND * (WARM_UP_SECONDS + MEASURED_SECONDS), CONNECTIONS):
            run, due = number * 7919 % RUNS, began + number / REQUESTS_PER_SECOND
            body = (
                f'{{"run_id":"run-{run}","request_id":"q{number}","provider":"crm","actor_id":"user-{run}",'
                '"purpose":"sales","action":"read","resource":"deals/7"}'
            )
            head = f"POST /v1/access HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n"
            await asyncio.sleep(due - time.monotonic())
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            answer = await reader.readuntil(b"}")
            if b'"allowed":true' not in answer:
                raise RuntimeError(f"not allowed: {answer!r}")
            if due - began >= WARM_UP_SECONDS:
                delays.append((time.monotonic() - due) * 1000)
        writer.close()

    await asyncio.gather(*map(caller, range(CONNECTIONS)))
    return delays


def request_rate(url: str, script: Path, method: str, body: str, expected: str) -> float:
    script.write_text(WRK_SCRIPT.format(runs=RUNS, method=method, token=TOKEN, body=body, expected=expected))
    report = subprocess.check_output(["wrk", "-t1", "-c32", "-d3s", "-s", script, url], text=True)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", report)
    if not rate or "wrong answers: 0\n" not in report or "Socket errors" in report:
        raise RuntimeError(report)
    return float(rate[1])


def await_ready(url: str) -> None:
    for _ in range(600):
        try:
            urlopen(f"{url}/readyz").close()
            return
        except URLError:
            time.sleep(0.1)
    raise RuntimeError("runbound did not get ready")


def measure(port: int, folder: Path) -> None:
    url = f"http://127.0.0.1:{port}"
    await_ready(url)
    start_runs(url)
    percentiles = statistics.quantiles(asyncio.run(gate_delays(port)), n=100)
    print(f"/v1/access at {REQUESTS_PER_SECOND}/s: p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms")
    for _ in range(3):
        health = request_rate(f"{url}/healthz", folder / "wrk.lua", "GET", "", "ok")
        authzen = request_rate(f"{url}/access/v1/evaluation", folder / "wrk.lua", "POST", QUESTION, '"decision":true')
        print(f"/healthz {health:,.0f}/s, AuthZEN {authzen:,.0f}/s: {authzen / health:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    binary, brokers, topic = parser.parse_args().binary, os.environ["KAFKA_BOOTSTRAP"], f"bench-{secrets.token_hex(4)}"
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        settings = Path(name) / "runbound.toml"
        settings.write_text(SETTINGS.format(brokers=brokers, topic=topic))
        serve = [binary, "serve", "--config", settings, "--state-dir", name, "--listen", f"127.0.0.1:{port}"]
        with subprocess.Popen(serve, env=os.environ | {"BENCH_TOKEN": TOKEN, "RUNBOUND_LOG": "warn"}) as runbound:
            try:
                measure(port, Path(name))
            finally:
                runbound.terminate()


if __name__ == "__main__":
    main()
