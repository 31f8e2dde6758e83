"""Serve the page on a loopback port."""

import os
import secrets
import socket

import uvicorn

from midface.errors import InputError
from midface.labeling.page.app import create_app
from midface.labeling.page.controller import PageController

_HOST = "127.0.0.1"
_MAX_PORT = 65535
_SHUTDOWN_TIMEOUT_SECONDS = 10
# The browser loads nothing from another origin, and refuses to parse a script's string as HTML.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_RESPONSE_HEADERS = [
    ("Content-Security-Policy", _CONTENT_SECURITY_POLICY),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
]


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on the loopback `port` or, if that is 0, on any free one.

    Raises:
        InputError: `port` is out of range, in use or privileged.
    """
    if not 0 <= port <= _MAX_PORT:
        raise InputError(f"--port must be from 0 to {_MAX_PORT}, got {port}.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {_HOST}:{port}: {os.strerror(error.errno or 0)}. Pass another "
            "--port, or omit it to use a free one."
        ) from None
    # Connections inherit this. Without it, each small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class PageServer:
    """An HTTP server for the page, with a new token.

    Args:
        controller: Handles the page's requests.
        listener: A result of `open_listener`.

    Attributes:
        url: The page's address, with the token.
    """

    def __init__(self, controller: PageController, listener: socket.socket) -> None:
        token = secrets.token_hex(16)
        self.url = f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}"
        self._listener = listener
        config = uvicorn.Config(
            create_app(controller, token, self.stop),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # It would record the token.
            proxy_headers=False,
            headers=_RESPONSE_HEADERS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop`, SIGINT or SIGTERM. A signal is raised again after the shutdown."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Make `run` return once the requests in progress are answered."""
        self._server.should_exit = True
