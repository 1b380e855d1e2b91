"""Reads a client's JSON or query into a struct. Every refusal is a SpeechError that names the field."""

import functools
import itertools
import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any, TypeVar, cast

import msgspec
from starlette.requests import HTTPConnection

from streamtts.link.errors import SpeechError
from streamtts.session.text.patterns import Pattern

T = TypeVar("T")
# Common encoders write two things that JSON lacks. Half an emoji, left where a token ended, is dropped. NaN and the
# infinities become a number beyond every range, to be refused by their field's name.
_HIGH, _LOW = r"\\u[dD][89abAB]\w\w", r"\\u[dD][c-fC-F]\w\w"
_NOT_JSON = Pattern(rf'(?:\\\\|{_HIGH}{_LOW})(*SKIP)(*FAIL)|{_HIGH}|{_LOW}|(?<key>\w": ?)(?:NaN|-?Infinity)')
MAX_MENDED_BYTES = 1 << 20
MAX_VALUES = 10_000
# A string, or a mark that a value follows. An entry of an object is at most three of these.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?|[,\[{]', re.DOTALL)


class Base64Audio:
    """The type of a field that holds an audio file, in base64 or as a data URL."""

    def __init__(self, value: object) -> None:
        if isinstance(value, str) and value[:5].lower() == "data:":
            value = value.partition(";base64,")[2] or None
        try:
            self.data = msgspec.convert(value, bytes)
        except msgspec.ValidationError:
            raise ValueError("Expected a file in base64 or a data URL, as the server opens no URL or path") from None


def parse(data: str | bytes, kind: type[T]) -> T:
    if len(data) > MAX_VALUES:
        _check_values(data)
    try:
        return _decode(data, _decoder(cast(Hashable, kind)))
    except msgspec.ValidationError as error:
        raise SpeechError("invalid_request", str(error)[:200]) from None
    except (ValueError, RecursionError):
        raise SpeechError("invalid_request", "the request is not valid JSON in UTF-8") from None


def salvage(data: str | bytes, kind: type[T]) -> T | None:
    """Reads a few fields of a message that was refused, to learn whose it is."""
    try:
        return parse(data, kind)
    except SpeechError:
        return None


def parse_query(request: HTTPConnection, kind: type[T]) -> T:
    try:
        return msgspec.convert({name: text for name, text in request.query_params.items() if text}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SpeechError("invalid_request", f"in the query: {error}"[:200]) from None


def one_of(field: str, value: Any, allowed: Collection[T]) -> T:
    if value not in allowed:
        raise SpeechError("invalid_request", f"`{field}` must be one of {', '.join(map(str, allowed))}")
    return value


def _check_values(data: str | bytes) -> None:
    """Each takes Python far more memory than it takes JSON, and a list's length is checked only once it is built."""
    if not _has_more((found for mark in ",[{" for found in _places(data, mark)), MAX_VALUES):
        return
    if _has_more(_TOKEN.finditer(data.encode() if isinstance(data, str) else data), 3 * MAX_VALUES):
        raise SpeechError("invalid_request", f"a request takes at most {MAX_VALUES} values in its lists and objects")


def _places(data: Any, mark: str) -> Iterator[int]:
    """This passes over a clip ten times as fast as counting does."""
    at, sought = -1, mark if isinstance(data, str) else mark.encode()
    while (at := data.find(sought, at + 1)) >= 0:
        yield at


def _has_more(items: Iterator[object], count: int) -> bool:
    return next(itertools.islice(items, count, None), None) is not None


@functools.cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=lambda field_type, value: field_type(value))


def _decode(data: str | bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        if len(data) > MAX_MENDED_BYTES:
            raise
        text = data if isinstance(data, str) else data.decode()
        return decoder.decode(
            _NOT_JSON.sub(lambda found: f"{found['key']}1e308" if found["key"] else "", text, MAX_VALUES)
        )
