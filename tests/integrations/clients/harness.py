"""What the client scripts share. Each runs as `python SCRIPT URL KEY FOLDER TEXT...` in the clients' environment.

Import this first: from then on, Python can neither look up nor connect to anything but the server under test.
"""

import json
import os
import sys
import wave
from pathlib import Path
from urllib.parse import urlsplit

URL, KEY, _folder, *TEXTS = sys.argv[1:]
WS_URL = URL.replace("http", "ws", 1)
FOLDER = Path(_folder)
CARTESIA_VOICE = "f786b574-daa5-4673-aa0c-cbe3e8534c02"
ELEVENLABS_VOICE = "JBFqnCBsd6RMkjVDRZzb"
_HOST = urlsplit(URL).hostname


def _stay_on_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (_HOST, _HOST.encode()):
        # Not an exception, which a telemetry thread would swallow.
        print(f"a client tried to reach {host}", file=sys.stderr, flush=True)
        os._exit(1)


sys.addaudithook(_stay_on_loopback)


def tokens(text):
    """As an LLM would send it."""
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def save_pcm(name, pcm, rate):
    with wave.open(str(FOLDER / f"{name}.wav"), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm)


def report(**facts):
    (FOLDER / "report.json").write_text(json.dumps(facts))
