"""Prometheus metrics, and the log line of each turn."""

import logging
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from streamtts.device.admission import Admission
from streamtts.device.synthesizer import Synthesizer
from streamtts.link.messages import Report, Scraped

log = logging.getLogger("streamtts.turns")

FIRST_AUDIO_BUCKETS_S = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 3, 5)
STEP_BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1)


class Metrics(Collector):
    def __init__(self, pipeline: Synthesizer, admission: Admission) -> None:
        self._pipeline, self._admission = pipeline, admission
        # Not the global registry: a process may hold several apps.
        self._registry = registry = CollectorRegistry()
        self._turns = Counter("streamtts_turns", "Turns ended or refused", ["protocol", "outcome"], registry=registry)
        self._audio = Counter("streamtts_audio_seconds", "Audio sent", registry=registry)
        self._key_turns = Counter("streamtts_key_turns", "Turns by named key", ["key", "outcome"], registry=registry)
        self._key_audio = Counter("streamtts_key_audio_seconds", "Audio sent by named key", ["key"], registry=registry)
        self._underruns = Counter("streamtts_underruns", "Chunks sent after the audio ran out", registry=registry)
        self._first_audio = Histogram(
            "streamtts_first_audio_seconds",
            "From a turn's first speakable text to its first audio",
            buckets=FIRST_AUDIO_BUCKETS_S,
            registry=registry,
        )
        steps = Histogram("streamtts_step_seconds", "Engine steps", buckets=STEP_BUCKETS_S, registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)
        pipeline.on_step = steps.observe

    def scrape(self, accept: str) -> Scraped:
        encode, content_type = choose_encoder(accept)
        return Scraped(encode(self._registry), content_type)

    def collect(self) -> Iterator[Metric]:
        """Reads the levels when scraped, so that keeping them costs nothing."""
        admission, stats = self._admission, self._pipeline.stats()
        for name, meaning, value in (
            ("sockets", "Open websockets", admission.sockets.taken),
            ("turns_open", "Open turns, the idle ones too", admission.turns.taken),
            ("turns_speaking", "Turns that count against limits.turns", admission.seats.taken),
            ("turns_queued", "Turns waiting to speak", admission.seats.queued),
            ("turns_limit", "The value of limits.turns", admission.seats.count),
            ("segments_waiting", "Segments waiting for a slot", stats.waiting),
            ("slots_used", "Engine slots in use", stats.running),
            ("slots", "Engine slots", stats.slots),
            ("kv_positions_used", "KV positions in use", stats.kv_positions_used),
            ("kv_positions", "KV positions", stats.kv_positions),
            ("vocoder_streams", "Streams in the vocoder", stats.vocoder_streams),
        ):
            yield GaugeMetricFamily(f"streamtts_{name}", meaning, value)
        yield CounterMetricFamily("streamtts_prefix_hits", "Segments whose voice was cached", stats.prefix_hits)
        yield CounterMetricFamily("streamtts_prefix_misses", "Segments whose voice was not", stats.prefix_misses)

    def record(self, report: Report) -> None:
        self._turns.labels(report.protocol, report.outcome).inc()
        self._audio.inc(report.audio_s)
        if report.key_name:
            self._key_turns.labels(report.key_name, report.outcome).inc()
            self._key_audio.labels(report.key_name).inc(report.audio_s)
        if report.underruns:
            self._underruns.inc(report.underruns)
        if report.first_audio_s is not None:
            self._first_audio.observe(report.first_audio_s)
        log.info(
            "turn protocol=%s outcome=%s chars=%d segments=%d audio_s=%.2f first_audio_ms=%s underruns=%d%s",
            report.protocol,
            report.outcome,
            report.chars,
            report.segments,
            report.audio_s,
            "-" if report.first_audio_s is None else round(report.first_audio_s * 1000),
            report.underruns,
            report.key_name and f" key={report.key_name}",
        )
