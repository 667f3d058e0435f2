"""The public function that serves the review page until the user finishes."""

import gc
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from werkzeug.serving import WSGIRequestHandler, make_server

from elan_isl.commands.review_session import ReviewSession
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.paths import expand_paths
from elan_isl.errors import ElanIslError
from elan_isl.options import Device, Progress, StrPath, ignore_progress
from elan_isl.results import ReviewSummary
from elan_isl.web.app import create_app

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
MAX_PORT = 65535
TASK_INTERVAL_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.1
GARBAGE_COLLECTION_THRESHOLD = 200_000


def review(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    context_tiers: Sequence[str] | None = None,
    media_dirs: Sequence[StrPath] = (),
    video: StrPath | None = None,
    open_browser: bool = True,
    port: int = 0,
    on_ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> ReviewSummary:
    """Serve a page on which the user glosses the empty spans of EAF files, and save each decision into them.

    It returns after Ctrl-C, after Finish on the page, or when `stop` is set.

    Args:
        files: EAF files, directories or glob patterns.
        model: A model made by `train`. By default, the bundled network is used.
        tiers: The names of the gloss tiers. By default, they are detected.
        context_tiers: The translation and mouthing tiers, whose words are evidence. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        video: A video to use instead of the linked one, if there is only one file.
        open_browser: Whether to open the page in the default browser.
        port: The port on 127.0.0.1. By default, a free one is used.
        on_ready: Called with the page's address once it is served. The address contains a secret token.
        stop: An event with which another thread, or `on_ready`, ends the review.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.

    Raises:
        ElanIslError: If there is no span to review, or the port cannot be used.
    """
    if not open_browser and not on_ready:
        raise ElanIslError(
            "`open_browser` is false and `on_ready` is None, so the page's address would not be reported.\n"
            "  Pass `on_ready`, or leave `open_browser` true."
        )
    stop = stop or threading.Event()
    paths = expand_paths(files)
    with _open_socket(port) as listener:
        with RunContext(device, jobs, scheduler, progress) as context, _defer_garbage_collection():
            session = ReviewSession(context, paths, model, tiers, context_tiers, media_dirs, video)
        try:
            with suppress(KeyboardInterrupt):
                _serve_page(session, listener, open_browser, on_ready, stop)
        finally:
            summary = session.close()
    return summary


class _QuietRequestHandler(WSGIRequestHandler):
    """Logs no request, since each path contains the token."""

    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: Any) -> None:
        pass


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """Look for reference cycles less often in the block. Scanning a large corpus again and again delays the start."""
    thresholds = gc.get_threshold()
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _open_socket(port: int) -> socket.socket:
    if not 0 <= port <= MAX_PORT:
        raise ElanIslError(f"`port` is {port}.\n  Pass a number from 1 to {MAX_PORT}, or leave it out.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise ElanIslError(f"port {port} is in use or reserved.\n  Pass another `port`, or leave it out.") from error


def _serve_page(
    session: ReviewSession,
    listener: socket.socket,
    open_browser: bool,
    on_ready: Callable[[str], object] | None,
    stop: threading.Event,
) -> None:
    port = listener.getsockname()[1]
    token = secrets.token_urlsafe(24)
    app = create_app(session, f"{HOST}:{port}", token, stop.set)
    server = make_server(HOST, port, app, threaded=True, request_handler=_QuietRequestHandler, fd=listener.fileno())
    has_ended = threading.Event()

    def repeat_call(function: Callable[[], object]) -> None:
        while not has_ended.wait(TASK_INTERVAL_SECONDS):
            try:
                function()
            except Exception as error:  # The decisions stay in the journal, and the next call may succeed.
                if has_ended.is_set():  # The interpreter's exit cancels a fit that is still running.
                    return
                logger.warning("The review's %s failed: %r.\n  Please report this.", function.__name__, error)

    with ExitStack() as stack:
        # Each save leaves a reference cycle with whole XML trees, whose native memory Python's counters do not
        # see. Freezing the corpus's objects makes a frequent collection take no noticeable time.
        gc.freeze()
        stack.callback(gc.unfreeze)
        for function in (gc.collect, session.update_parameters):
            threading.Thread(target=repeat_call, args=(function,), daemon=True).start()
        threading.Thread(target=server.serve_forever, args=(POLL_INTERVAL_SECONDS,), daemon=True).start()
        saver = threading.Thread(target=repeat_call, args=(session.synchronize_files,))
        saver.start()
        stack.callback(saver.join)
        stack.callback(has_ended.set)
        stack.callback(server.shutdown)
        address = f"http://{HOST}:{port}/{token}/"
        if on_ready:
            on_ready(address)
        if open_browser:  # A text browser, or one that is not yet running, may block until it exits.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        while not stop.wait(POLL_INTERVAL_SECONDS):  # On Windows, Ctrl-C does not interrupt a wait with no timeout.
            pass
