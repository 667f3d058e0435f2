"""Helpers that start an installed recognizer and parse its output as ELAN does."""

import os
import re
import subprocess
import sys
from xml.sax.saxutils import escape

from lxml import etree

RUN_ATTRIBUTE = {"win32": "runWin", "darwin": "runMac"}.get(sys.platform, "runLinux")
"""The descriptor attribute that holds this platform's command."""
MINIMAL_ENVIRONMENT = {name: os.environ[name] for name in ["SYSTEMROOT"] if name in os.environ}
PARAMETER_TAGS = ("{*}textparam", "{*}numparam", "{*}input", "{*}output")


def write_input_tier(path, spans):
    """Write `spans` to `path` in ELAN's XML tier format, which does not escape values, and return `path`."""
    rows = "".join(
        f'\t<span start="{start_ms / 1000:.3f}" end="{end_ms / 1000:.3f}"><v>{value}</v></span>\n'
        for start_ms, end_ms, value in spans
    )
    path.write_text(f'<?xml version="1.0"?>\n<TIER columns="tier_1">\n{rows}</TIER>\n', encoding="utf-8")
    return path


def start_launcher(plugin, stdin, recognizer="suggest"):
    """Start the command in the descriptor of `recognizer` in `plugin`, send it `stdin`, and return the process."""
    command = etree.parse(plugin / f"{recognizer}.cmdi").find(".//{*}recognizer").get(RUN_ATTRIBUTE).split()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, cwd=plugin, env=MINIMAL_ENVIRONMENT, **pipes)
    process.stdin.write(stdin)
    process.stdin.close()
    return process


def start_recognizer(plugin, video, spans, output=None, recognizer="suggest", **parameters):
    """Start `recognizer` on `video` and `spans` (a sequence or a path), and return the process and the output path.

    As ELAN does, create an empty `output` file, and send every parameter of the descriptor.
    """
    if isinstance(spans, list | tuple):
        spans = write_input_tier(video.with_name("spans1.xml"), spans)
    output = output or video.with_name("output1.xml")
    output.touch()
    values = {"video": video, "spans": spans, "output": output, **parameters}
    names = [element.text for element in etree.parse(plugin / f"{recognizer}.cmdi").iter(*PARAMETER_TAGS)]
    assert set(values) <= set(names)
    lines = "".join(f'<param name="{name}">{escape(str(values.get(name, "")))}</param>\n' for name in names)
    stdin = f'<?xml version="1.0" encoding="UTF-8"?>\n<PARAM>\n{lines}</PARAM>\n'
    return start_launcher(plugin, stdin.encode(), recognizer), output


def read_result(process, output):
    """Wait for `process`, and return its report and the tiers in `output`. The tiers are None after a failure."""
    with process:
        *lines, result = process.stdout.read().decode().splitlines()
    for line in lines:
        assert re.fullmatch(r"(INFO|WARNING|ERROR): .*|PROGRESS: 0\.\d\d .*", line), line
    report = "\n".join(lines)
    assert "Traceback" not in report, report
    assert not re.search(r"`\w+`| --\w", report), report
    if result == "RESULT: FAILED.":
        return report, None
    assert result == "RESULT: DONE.", result
    return report, {
        tier.get("columns"): [(int(span.get("start")), int(span.get("end")), span.findtext("v")) for span in tier]
        for tier in etree.parse(output).getroot()
    }


def run_recognizer(*arguments, **parameters):
    """Call `start_recognizer` with `arguments` and `parameters`, and return what `read_result` does."""
    return read_result(*start_recognizer(*arguments, **parameters))
