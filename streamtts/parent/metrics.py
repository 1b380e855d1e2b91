"""Prometheus metrics, and the log line of each turn."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace

import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from streamtts.link.messages import Report, Scrape, Scraped
from streamtts.parent.admission import Admission
from streamtts.parent.roster import Member

log = logging.getLogger("streamtts.turns")

FIRST_AUDIO_BUCKETS_S = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 3, 5)
STEP_BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1)
# Each device's: the metric's type, name and meaning, and its field of `Stats`.
DEVICE_LEVELS = (
    (GaugeMetricFamily, "segments_waiting", "Segments waiting for a slot", "waiting"),
    (GaugeMetricFamily, "slots_used", "Engine slots in use", "running"),
    (GaugeMetricFamily, "slots", "Engine slots", "slots"),
    (GaugeMetricFamily, "kv_positions_used", "KV positions in use", "kv_positions_used"),
    (GaugeMetricFamily, "kv_positions", "KV positions", "kv_positions"),
    (GaugeMetricFamily, "vocoder_streams", "Streams in the vocoder", "vocoder_streams"),
    (CounterMetricFamily, "prefix_hits", "Segments whose voice was cached", "prefix_hits"),
    (CounterMetricFamily, "prefix_misses", "Segments whose voice was not", "prefix_misses"),
)


class Metrics(Collector):
    def __init__(self, admission: Admission, devices: Mapping[int, Member]) -> None:
        self._admission, self._devices = admission, devices
        # The id of each process of the server, by its kind and index.
        self._pids = {"main": psutil.Process().pid}
        # Not the global registry: a process may hold several apps.
        self._registry = registry = CollectorRegistry()
        self._turns = Counter("streamtts_turns", "Turns ended or refused", ["protocol", "outcome"], registry=registry)
        self._audio = Counter("streamtts_audio_seconds", "Audio sent", registry=registry)
        self._key_turns = Counter("streamtts_key_turns", "Turns by named key", ["key", "outcome"], registry=registry)
        self._key_audio = Counter("streamtts_key_audio_seconds", "Audio sent by named key", ["key"], registry=registry)
        self._underruns = Counter("streamtts_underruns", "Chunks sent after the audio ran out", registry=registry)
        self.restarts = Counter("streamtts_restarts", "Processes that died or froze", ["process"], registry=registry)
        self._first_audio = Histogram(
            "streamtts_first_audio_seconds",
            "From a live turn's first speakable text to its first audio",
            buckets=FIRST_AUDIO_BUCKETS_S,
            registry=registry,
        )
        self._steps = Histogram(
            "streamtts_step_seconds", "Engine steps", ["device"], buckets=STEP_BUCKETS_S, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def scrape(self, asked: Scrape) -> Scraped:
        families = list(self._registry.collect())
        for family in families if asked.only_key is not None else ():
            family.samples = [x for x in family.samples if x.labels.get("key", asked.only_key) == asked.only_key]
        encode, content_type = choose_encoder(asked.accept)
        return Scraped(encode(SimpleNamespace(collect=lambda: families)), content_type)

    def collect(self) -> Iterator[Metric]:
        """Reads the levels when scraped, so that keeping them costs nothing."""
        admission, devices = self._admission, self._devices.values()
        for name, meaning, value in (
            ("sockets", "Open websockets", admission.sockets.taken),
            ("turns_open", "Open turns, the idle ones too", admission.turns.taken),
            ("turns_speaking", "Turns that count against limits.turns", admission.seats.taken),
            ("turns_queued", "Turns waiting to speak", admission.seats.queued),
            ("turns_limit", "Turns that may speak at once", admission.seats.count),
            ("turns_background", "Background turns that are speaking", admission.background.taken),
            ("devices", "Devices that are serving", sum(device.line.is_serving for device in devices)),
        ):
            yield GaugeMetricFamily(f"streamtts_{name}", meaning, value)
        for kind, name, meaning, field in DEVICE_LEVELS:
            family = kind(f"streamtts_{name}", meaning, labels=["device"])
            for device in devices:
                family.add_metric([str(device.index)], getattr(device.stats, field))
            yield family
        yield from self._processes()

    def add_process(self, name: str, pid: int) -> None:
        self._pids[name] = pid
        self.restarts.labels(name)  # Prometheus sees no increase in a series that begins at 1

    def record_steps(self, device: int, steps_s: list[float]) -> None:
        histogram = self._steps.labels(device)
        for step_s in steps_s:
            histogram.observe(step_s)

    def record(self, report: Report) -> None:
        self._turns.labels(report.protocol, report.outcome).inc(report.count)
        self._audio.inc(report.audio_s)
        if report.key_name:
            self._key_turns.labels(report.key_name, report.outcome).inc(report.count)
            self._key_audio.labels(report.key_name).inc(report.audio_s)
        if report.underruns:
            self._underruns.inc(report.underruns)
        if report.first_audio_s is not None:
            self._first_audio.observe(report.first_audio_s)
        log.info("%s", _line(report))

    def _processes(self) -> Iterator[Metric]:
        cpu = CounterMetricFamily("streamtts_cpu_seconds", "CPU time of each process", labels=["process"])
        memory = GaugeMetricFamily("streamtts_resident_bytes", "Resident memory of each process", labels=["process"])
        for name, pid in self._pids.items():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                cpu.add_metric([name], sum(process.cpu_times()[:2]))
                memory.add_metric([name], process.memory_info().rss)
        yield from (cpu, memory)


def _line(report: Report) -> str:
    head, key = f"protocol={report.protocol} outcome={report.outcome}", report.key_name and f" key={report.key_name}"
    if report.count > 1:
        return f"turns {head} count={report.count}{key}"
    first_audio_ms = "-" if report.first_audio_s is None else round(report.first_audio_s * 1000)
    return (
        f"turn {head} chars={report.chars} segments={report.segments} audio_s={report.audio_s:.2f} "
        f"first_audio_ms={first_audio_ms} underruns={report.underruns}{key} queue_ms={round(report.queue_s * 1000)} "
        f"device={'-' if report.device is None else report.device} request_id={report.request_id or '-'}"
    )
