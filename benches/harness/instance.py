"""A running `runbound serve`, and a deployment of one on topics of its own."""

import secrets
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from streams import servers

from harness.checks import wait_for
from harness.cost import Cost

ACTIVE = 'runs{state="active"}'
# Often enough to time a tenth of a second, and seldom enough to cost the instance little.
POLL_SECONDS = 0.01
LOOPBACK = build_opener(ProxyHandler({}))
SETTINGS = """
kafka = {{ brokers = "{brokers}", prefix = "{name}" }}
http.tokens = [{{ name = "bench", token_file = "token", roles = ["orchestrator", "identity", "broker", "reader"] }}]
{settings}
[[sources]]
topic = "{name}"
roles = ["orchestrator", "identity", "broker"]
"""


def create_topics(brokers: str, partitions: int, *names: str) -> None:
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 3})
    # The kernel zeroes a read-ahead window of each new index file, which for 256 partitions takes the broker seconds.
    small_indexes = {"segment.index.bytes": str(256 * 1024)}
    for created in admin.create_topics(
        [NewTopic(name, partitions, 1, config=small_indexes) for name in names]
    ).values():
        created.result()


class Instance(servers.Server):
    def __init__(self, command: list[str], state: Path) -> None:
        self.address, self.state = servers.free_address(), state
        self.url = f"http://{self.address}"
        super().__init__([*command, "--listen", self.address, "--state-dir", str(state)], state.with_suffix(".log"))

    def start(self) -> None:
        self.started_at = time.monotonic()
        super().start()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.wait()

    def metric(self, series: str, *labels: str) -> float:
        """The sum of the series that start so, after `runbound_`, and have these labels. 0 until it listens."""
        self.check_alive()
        try:
            with LOOPBACK.open(f"{self.url}/metrics") as response:
                lines: list[str] = response.read().decode().splitlines()
        except URLError as error:
            if isinstance(error.reason, ConnectionRefusedError):
                return 0
            raise
        chosen = (line for line in lines if line.startswith(f"runbound_{series}"))
        return sum(float(line.rsplit(" ", 1)[1]) for line in chosen if all(label in line for label in labels))

    def reach(self, series: str, value: float, *labels: str) -> None:
        """Waits until a metric has risen to the value. Passing it is an error."""
        began = time.monotonic()

        def has_risen() -> bool:
            time.sleep(min((time.monotonic() - began) / 100, 0.1))
            return self.metric(series, *labels) >= value

        try:
            wait_for(f"{series} to reach {value}", has_risen, POLL_SECONDS)
        except RuntimeError as error:
            error.add_note(f"It is {self.metric(series, *labels)}.")
            raise
        if (now := self.metric(series, *labels)) != value:
            raise RuntimeError(f"{series} is {now}, not {value}")

    def await_ready(self) -> None:
        self.reach("ready", 1)

    def cost_since_start(self) -> Cost:
        return Cost(time.monotonic() - self.started_at, self.cpu_seconds(), self.peak_memory_mb())

    def memory_mb(self) -> float:
        return int(self.process.memory_info().rss) / 2**20

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def stopwatch(self) -> Callable[[], Cost]:
        """Returns a function that gives the instance's cost from now until it is called."""
        self.forget_peak_memory()
        cpu_before, began = self.cpu_seconds(), time.monotonic()
        return lambda: Cost(time.monotonic() - began, self.cpu_seconds() - cpu_before, self.peak_memory_mb())


class Deployment(Instance):
    """`name` is its prefix and its native source, and `foreign` a second source if it has one."""

    def __init__(
        self, command: list[str], brokers: str, folder: Path, settings: str, foreign: str, partitions: int
    ) -> None:
        self.name, self.token = f"bench-{secrets.token_hex(4)}", secrets.token_hex(16)
        self.foreign, self.config = f"{self.name}-foreign", folder / "runbound.toml"
        text = SETTINGS.format(brokers=brokers, name=self.name, settings=settings)
        self.config.write_text(text + (foreign and f'[[sources]]\ntopic = "{self.foreign}"\n{foreign}'))
        (folder / "token").write_text(self.token)
        self.sources = [self.name, self.foreign] if foreign else [self.name]
        create_topics(brokers, partitions, *self.sources)
        super().__init__([*command, "serve", "--config", str(self.config)], folder / "state")


@contextmanager
def deployed(
    binary: str,
    brokers: str,
    settings: str = "",
    *,
    foreign: str = "",
    files: Mapping[str, str] | None = None,
    partitions: int = 1,
    log: str = "info",
) -> Iterator[Deployment]:
    """A ready instance. `foreign` has the settings of a second source, and `files` those that any settings name."""
    with tempfile.TemporaryDirectory(prefix="runbound-bench-") as folder:
        for name, text in (files or {}).items():
            Path(folder, name).write_text(text)
        command = ["env", f"RUNBOUND_LOG={log}", binary]
        runbound = Deployment(command, brokers, Path(folder), settings, foreign, partitions)
        try:
            runbound.await_ready()
            yield runbound
        except Exception as error:
            error.add_note(runbound.log.read_text()[-2000:])
            raise
        finally:
            runbound.kill()
