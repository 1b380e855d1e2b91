"""The listening socket. It is opened before the model loads, so that a taken port is found at once."""

import errno
import socket
import sys

from streamtts.config import Config
from streamtts.contract.speech import StartupError

UNSENT_KERNEL_BYTES = 64 << 10


def listen(config: Config) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise StartupError(f"port {config.port} on {config.host} is in use; choose another with --port") from None
        raise StartupError(f"cannot listen on {config.host} port {config.port}: {error}") from None
    if sys.platform == "linux":  # where accepted sockets inherit these
        # Otherwise the kernel takes minutes of audio for a slow reader, out of the reach of a cancel.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_KERNEL_BYTES)
        # Closing waits for unsent data, so only the kernel can be rid of a peer that never reads it.
        timeout_ms = min(int(config.timeouts.socket_idle_s * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
    return listener


def url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
