"""The listening socket. It is opened before the model loads, so that a taken port is found at once."""

import errno
import os
import socket
import ssl
import sys

from streamtts.config import Config
from streamtts.link.errors import StartupError

UNSENT_KERNEL_BYTES = 64 << 10
# Linux's numbers. A Python that was built against old headers, as conda-forge's is, lacks their names.
TCP_USER_TIMEOUT, TCP_NOTSENT_LOWAT = 18, 25


def listen(config: Config) -> socket.socket:
    tls_context(config)
    try:
        family, *_, address = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)[0]
        # A bind that does not share comes first, or a second server would join the first one's port in silence.
        with socket.create_server(address, family=family) as trial:
            address = trial.getsockname()
        return share_port(config, family, address)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise StartupError(f"port {config.port} on {config.host} is in use; choose another with --port") from None
        raise StartupError(f"cannot listen on {config.host} port {config.port}: {error}") from None


def share_port(config: Config, family: int, address: tuple[str, int]) -> socket.socket:
    """Linux spreads new connections evenly over the listeners that share a port."""
    listener = socket.create_server(address, family=family, backlog=2048, reuse_port=True)
    if sys.platform == "linux":  # where accepted sockets inherit these
        # Otherwise the kernel takes minutes of audio for a slow reader, out of the reach of a cancel.
        listener.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_KERNEL_BYTES)
        # Closing waits for unsent data, so only the kernel can be rid of a peer that never reads it.
        timeout_ms = min(int(config.timeouts.socket_idle_s * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, TCP_USER_TIMEOUT, timeout_ms)
    return listener


def url(listener: socket.socket, *, tls: bool = False) -> str:
    host, port, *_ = listener.getsockname()
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(config: Config) -> ssl.SSLContext | None:
    files = [os.path.expanduser(file) for file in (config.tls_cert, config.tls_key) if file]
    if config.tls_key and not config.tls_cert:
        raise StartupError("tls_key needs a certificate: give --tls-cert too")
    for file in files:
        if not os.access(file, os.R_OK):
            raise StartupError(f"cannot read {file}, which TLS needs")
    if not files:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # A client that reads on one thread and writes on another, as ElevenLabs' SDK does, can lose its request
    # if a session ticket arrives while it writes.
    context.num_tickets = 0
    try:
        # With no password given, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(files[0], files[-1], password="")
    except OSError:
        wanted = "a PEM certificate (--tls-cert) and its own private key, with no password (--tls-key)"
        raise StartupError(f"cannot use {' and '.join(files)} for TLS, which needs {wanted}") from None
    return context
