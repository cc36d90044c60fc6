"""The life of the http child."""

import socket
import socketserver
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from forkfetch.logs.logger import log
from forkfetch.logs.output import show_state
from forkfetch.monitor import health
from forkfetch.system.process_context import ProcessContext


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def _verdict(problem: str | None) -> Reply:
    return Reply(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode())


def _metrics_page(context: ProcessContext) -> Callable[[], Reply]:
    try:
        from forkfetch.monitor import metrics
    except ModuleNotFoundError as error:
        if error.name != "prometheus_client":
            raise
        advice = b"/metrics needs prometheus-client. Run `pip install prometheus-client`, and restart forkfetch.\n"
        return lambda: Reply(HTTPStatus.NOT_IMPLEMENTED, advice)
    exporter = metrics.Exporter(context)
    return lambda: Reply(HTTPStatus.OK, exporter.render(), metrics.CONTENT_TYPE)


class _Server(socketserver.ThreadingTCPServer):
    """A thread for each request, so that a slow scrape or a silent client never delays a probe."""

    daemon_threads = True

    def __init__(self, context: ProcessContext, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.pages: dict[str, Callable[[], Reply]] = {
            "/livez": lambda: _verdict(health.stall(context)),
            "/readyz": lambda: _verdict(health.unreadiness(context)),
            "/metrics": _metrics_page(context),
        }

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # Probes often hang up early.
            log.exception("A request to --http failed.")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path.partition("?")[0].rstrip("/"))
        reply = page() if page else Reply(HTTPStatus.NOT_FOUND, f"Try {', '.join(self.server.pages)}\n".encode())
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each probe would drown the log."""


def serve(context: ProcessContext, listener: socket.socket) -> None:
    server = _Server(context, listener)
    show_state("serving")
    server.serve_forever(poll_interval=3600)  # It polls only for shutdown(), and the master ends it by signal.
