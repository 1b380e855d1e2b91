"""What a client saw of each request, and the figures made from that. No I/O and no clock."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, structs

# A shorter gap is hard to hear, and the smallest buffer covers it.
LONG_GAP_S = 0.02
# How far into a reply its first audible sound is looked for.
OPENING_S = 3.0


class Outcome(Struct):
    """One request. Times are seconds from the start of the run."""

    index: int
    sent_s: float
    ended_s: float = 0.0
    first_audio_s: float | None = None
    audible_s: float | None = None
    # Of a call. Its `sent_s` is when the first sentence was whole, unless audio had come by then.
    first_token_s: float | None = None
    # For the chunks of the opening: where each lies in the audio, and when it starts to play.
    plays_s: list[tuple[float, float]] = []
    # When a player that began with the first chunk runs out of what has arrived.
    dry_s: float = 0.0
    audio_s: float = 0.0
    gaps_s: list[float] = []
    capped: bool = False
    error: str | None = None
    sample_rate: int = 0
    audio: bytes = b""
    # Of a reply that is a file: when each piece came, and its size in bytes.
    arrivals: list[tuple[float, int]] = []

    def hear(self, now_s: float, duration_s: float) -> None:
        if self.first_audio_s is None:
            self.first_audio_s = now_s
        elif now_s > self.dry_s:
            self.gaps_s.append(now_s - self.dry_s)
        if self.audio_s < OPENING_S:
            self.plays_s.append((self.audio_s, max(self.dry_s, now_s)))
        self.dry_s = max(self.dry_s, now_s) + duration_s
        self.audio_s += duration_s

    def played_at_s(self, offset_s: float) -> float:
        return next(at_s + offset_s - start_s for start_s, at_s in reversed(self.plays_s) if start_s <= offset_s)


class Figures(Struct, kw_only=True):
    """One run. None where there was nothing to measure."""

    workload: str | None = None
    clients: int
    rate: float | None
    paced: bool
    requests: int
    failures: int
    errors: dict[str, int]
    capped: int
    wall_s: float
    audio_s: float
    xrt: float
    first_audio_p50_ms: float | None
    first_audio_p95_ms: float | None
    audible_p50_ms: float | None
    audible_p95_ms: float | None
    from_token_p50_ms: float | None
    from_token_p95_ms: float | None
    rtf: float | None
    gaps: int
    streams_with_gaps: int
    streams_with_long_gaps: int
    longest_gap_ms: float
    peak_streams: int
    worker_cpu: float
    word_error: float | None = None


def summarise(
    outcomes: Sequence[Outcome],
    clients: int,
    rate: float | None,
    paced: bool,
    worker_cpu: float,
    steady_s: tuple[float, float] | None = None,
) -> Figures:
    """With `steady_s`, first audio and xRT are those of that stretch of the run."""
    spoken = [outcome for outcome in outcomes if outcome.error is None]
    timed = ([each for each in spoken if each.sent_s >= steady_s[0]] or spoken) if steady_s else outcomes
    waits_ms = [1000 * (each.first_audio_s - each.sent_s) for each in timed if each.first_audio_s is not None]
    began = [(each, each.first_token_s or each.sent_s) for each in timed]
    audible_ms = [1000 * (each.audible_s - began_s) for each, began_s in began if each.audible_s is not None]
    token_ms = [1000 * (each.first_audio_s - at_s) for each, at_s in began if each.first_token_s and each.first_audio_s]
    rtfs = [(each.ended_s - each.sent_s) / each.audio_s for each in spoken if each.audio_s]
    gaps_s = [gap_s for outcome in outcomes for gap_s in outcome.gaps_s]
    wall_s = max(outcome.ended_s for outcome in outcomes) - min(outcome.sent_s for outcome in outcomes)
    audio_s = sum(outcome.audio_s for outcome in spoken)
    if steady_s:
        wall_s, audio_s = steady_s[1] - steady_s[0], sum(_audio_within_s(outcome, *steady_s) for outcome in spoken)
    return Figures(
        clients=clients,
        rate=rate,
        paced=paced,
        requests=len(outcomes),
        failures=len(outcomes) - len(spoken),
        errors=dict(Counter(outcome.error for outcome in outcomes if outcome.error)),
        capped=sum(outcome.capped for outcome in spoken),
        wall_s=wall_s,
        audio_s=audio_s,
        xrt=audio_s / wall_s if spoken else 0.0,
        first_audio_p50_ms=percentile(waits_ms, 50),
        first_audio_p95_ms=percentile(waits_ms, 95),
        audible_p50_ms=percentile(audible_ms, 50),
        audible_p95_ms=percentile(audible_ms, 95),
        from_token_p50_ms=percentile(token_ms, 50),
        from_token_p95_ms=percentile(token_ms, 95),
        rtf=statistics.fmean(rtfs) if rtfs else None,
        gaps=len(gaps_s),
        streams_with_gaps=sum(bool(outcome.gaps_s) for outcome in outcomes),
        streams_with_long_gaps=sum(max(outcome.gaps_s, default=0) > LONG_GAP_S for outcome in outcomes),
        longest_gap_ms=1000 * max(gaps_s, default=0.0),
        peak_streams=_peak_streams(outcomes, paced),
        worker_cpu=worker_cpu,
    )


def percentile(values: list[float], percent: int) -> float | None:
    """By nearest rank, so it is always a value that occurred."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else None


def _audio_within_s(outcome: Outcome, from_s: float, to_s: float) -> float:
    """Spreads a request's audio evenly over the time that it took."""
    overlap_s = max(0, min(outcome.ended_s, to_s) - max(outcome.sent_s, from_s))
    return outcome.audio_s * overlap_s / (outcome.ended_s - outcome.sent_s)


def _peak_streams(outcomes: Sequence[Outcome], paced: bool) -> int:
    """The most accepted requests under way at once. A paced one lasts until its audio has played."""
    changes = []
    for outcome in outcomes:
        if outcome.first_audio_s is not None:
            changes += [(outcome.sent_s, 1), (max(outcome.ended_s, outcome.dry_s if paced else 0), -1)]
    peak = streams = 0
    for _, change in sorted(changes):
        streams += change
        peak = max(peak, streams)
    return peak


# Heading, field, format.
COLUMNS = (
    ("clients", "clients", "d"),
    ("rate/s", "rate", "g"),
    ("requests", "requests", "d"),
    ("failed", "failures", "d"),
    ("at once", "peak_streams", "d"),
    ("first p50 ms", "first_audio_p50_ms", ".0f"),
    ("first p95 ms", "first_audio_p95_ms", ".0f"),
    ("RTF", "rtf", ".3f"),
    ("xRT", "xrt", ".1f"),
    ("gaps", "gaps", "d"),
    ("in streams", "streams_with_gaps", "d"),
    ("longest ms", "longest_gap_ms", ".0f"),
    ("WER", "word_error", ".1%"),
    ("over 20 ms", "streams_with_long_gaps", "d"),
    ("workload", "workload", "s"),
    ("audible p50", "audible_p50_ms", ".0f"),
    ("audible p95", "audible_p95_ms", ".0f"),
    ("from token p50", "from_token_p50_ms", ".0f"),
    ("from token p95", "from_token_p95_ms", ".0f"),
)


def _line(cells: Sequence[str]) -> str:
    return "  ".join(cell.rjust(max(len(heading), 6)) for cell, (heading, _, _) in zip(cells, COLUMNS, strict=True))


def table_heading() -> str:
    return _line([heading for heading, _, _ in COLUMNS])


def table_row(figures: Figures) -> str:
    values = structs.asdict(figures)
    return _line(["-" if values[field] is None else format(values[field], form) for _, field, form in COLUMNS])
