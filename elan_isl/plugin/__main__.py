"""The launcher's entry point. `python -m elan_isl.plugin NAME` calls `recognize` in `elan_isl.plugin.NAME`."""

import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from elan_isl.errors import ElanIslError
from elan_isl.notices import report_notices
from elan_isl.plugin.pipe import Pipe


def main(recognizer_name: str) -> int:
    """Run the recognizer `recognizer_name` on the parameters in stdin, and return the exit status."""
    pipe = Pipe.capture_output()
    # ELAN's Cancel button sends SIGTERM, which must unwind the stack as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_recognizer(recognizer_name, pipe)
    except KeyboardInterrupt:
        message = "Cancelled. The spans tracked so far are cached for the next Start."
    except ElanIslError as error:
        message = str(error)
    except Exception:
        message = f"{traceback.format_exc()}Run elan-isl install-plugin again. If that does not help, report this text."
    else:
        return 0
    with suppress(OSError):  # ELAN may have closed the pipe.
        pipe.send_message("ERROR", message)
        pipe.send_result("FAILED")
    return 1


def _run_recognizer(name: str, pipe: Pipe) -> None:
    # The imports are deferred, so that a library's output is captured and an import error is reported to ELAN.
    from elan_isl.plugin.protocol import open_result_file, parse_parameters, serialize_tiers

    parameters = parse_parameters(sys.stdin.buffer.read())
    with open_result_file(parameters.get("output", "")) as result_file:
        from elan_isl.commands.run_context import RunContext

        with report_notices(partial(pipe.send_message, "WARNING")), RunContext(progress=pipe.send_progress) as context:
            tiers = import_module(f"elan_isl.plugin.{name}").recognize(context, parameters, pipe)
        replace(result_file, sources=context.source_paths).write_bytes(serialize_tiers(tiers))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The result is complete, so Cancel must not delete it.
        pipe.send_result("DONE")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
