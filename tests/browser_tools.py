"""Starting `elan-isl review` and a browser, for the tests of the page and for its benchmarks."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
BROWSER_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
NO_BROWSER_MESSAGE = "the review page needs chromium or google-chrome on PATH"


@dataclass(frozen=True)
class ReviewServer:
    """A running `elan-isl review`, and the address that it printed."""

    process: "subprocess.Popen[str]"
    address: str

    def interrupt_process(self) -> tuple[int, str]:
        """Press Ctrl-C, and return the exit code and the remaining output."""
        self.process.send_signal(signal.SIGINT)
        output, _ = self.process.communicate()
        return self.process.returncode, output

    def kill_process(self) -> None:
        """End the process with no chance to clean up."""
        self.process.kill()
        self.process.wait()


def find_browser() -> str | None:
    """Return the path of a browser that Playwright can drive, or None."""
    return next(filter(None, map(shutil.which, BROWSER_NAMES)), None)


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield a headless browser. Exit with `NO_BROWSER_MESSAGE` if there is none."""
    browser_path = find_browser() or sys.exit(NO_BROWSER_MESSAGE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path, args=BROWSER_FLAGS)


@contextmanager
def start_server(*arguments: str | Path) -> Iterator[ReviewServer]:
    """Run `elan-isl review` with `arguments` until it prints its address. It is killed after the block."""
    command = [sys.executable, "-m", "elan_isl", "review", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        try:
            lines = []
            for line in process.stdout or ():
                lines.append(line)
                if line.startswith("Review at "):
                    break
            else:
                raise RuntimeError("".join(lines))
            yield ReviewServer(process, lines[-1].split()[-1])
        finally:
            process.kill()


@contextmanager
def open_page(browser: Browser, address: str) -> Iterator[Page]:
    """Yield a tab of 1280 by 720 pixels at `address`. Raise RuntimeError afterwards if its scripts threw an error."""
    errors: list[object] = []
    with closing(browser.new_page(viewport={"width": 1280, "height": 720})) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
    if errors:
        raise RuntimeError(errors)


def read_options(page: Page) -> list[str]:
    """Return the glosses that `page` offers."""
    return page.get_by_role("option").all_text_contents()
