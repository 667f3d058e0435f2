"""Installation of the plugin into ELAN's extensions directory, with a launcher for the current Python."""

import logging
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from xml.sax.saxutils import escape

from elan_isl.errors import SetupError
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.keypoints.weights import get_weights_directory
from elan_isl.options import Progress, StrPath, ignore_progress
from elan_isl.storage.atomic_writes import write_atomically
from elan_isl.storage.cache import SIZE_LIMIT_VARIABLE, get_cache_directory

logger = logging.getLogger(__name__)

PLUGIN_DIRECTORY_NAME = "elan-isl"
LAUNCH_COMMAND = ["cmd", "/d", "/c", r".\launch.bat"] if sys.platform == "win32" else ["/bin/sh", "launch.sh"]
"""The command in the descriptors. The launcher's path is relative, because ELAN splits a command at spaces."""
PYTHON_ARGUMENTS = "-P -X utf8 -m elan_isl.plugin"
MISSING_PYTHON_LINES = [
    "ERROR: The Python that held elan-isl is gone. Run elan-isl install-plugin again.",
    "RESULT: FAILED.",
]
ELAN_DIRECTORY_GLOB = "[Ee][Ll][Aa][Nn]*"
EXTENSIONS_SUBDIRECTORIES = ("Contents/app/extensions", "lib/app/extensions", "app/extensions", "extensions")


def install_plugin(extensions_dir: StrPath | None = None, *, progress: Progress = ignore_progress) -> list[Path]:
    """Install the recognizers into ELAN, and test that they start.

    Args:
        extensions_dir: ELAN's "extensions" directory, or ELAN's own. By default, every ELAN that is found is used.
        progress: Called with a stage's name, its finished steps and its total steps.

    Returns:
        The plugin's directories.

    Raises:
        SetupError: ELAN is not found, a directory is not writable, or the launcher does not start.
    """
    directories = _find_plugin_directories(extensions_dir)
    # Any download happens now, while the terminal can show an error and provides the proxy settings.
    load_optimized_graphs(progress)
    plugin_files = _build_plugin_files()
    installed_directories = []
    write_errors = []
    for directory in directories:
        logger.info("Installing the plugin in %s", directory)
        try:
            directory.mkdir(exist_ok=True)
            for name, content in plugin_files.items():
                write_atomically(directory / name, content)
            installed_directories.append(directory)
        except OSError as error:
            write_errors.append(f"{directory.parent}: cannot be written to: {error.strerror}.")
    if installed_directories:
        _run_self_test(installed_directories[0])
    if write_errors:
        lines = [
            *(f"Installed the plugin in {directory}" for directory in installed_directories),
            *write_errors,
            "  Run this again with `extensions_dir` set to a writable directory, such as the desktop.",
            f'  Then move the new "{PLUGIN_DIRECTORY_NAME}" directory into the one above, as an administrator.',
        ]
        raise SetupError("\n".join(lines))
    return installed_directories


def uninstall_plugin(extensions_dir: StrPath | None = None) -> list[Path]:
    """Delete the installed files, and return the directories that had any.

    `extensions_dir` is as for `install_plugin`.
    """
    uninstalled_directories = []
    for directory in _find_plugin_directories(extensions_dir):
        installed_paths = [directory / name for name in _build_plugin_files() if (directory / name).is_file()]
        try:
            for path in installed_paths:
                path.unlink()
        except OSError as error:
            raise SetupError(
                f"{directory}: cannot be changed: {error.strerror}.\n  Delete it as an administrator."
            ) from error
        with suppress(OSError):  # The directory remains if it contains the user's files.
            directory.rmdir()
        if installed_paths:
            uninstalled_directories.append(directory)
    return uninstalled_directories


def list_install_roots() -> list[Path]:
    """Return the directories in which ELAN is usually installed, for all operating systems."""
    windows_roots = [os.environ.get(name) for name in ("LOCALAPPDATA", "ProgramFiles", "ProgramFiles(x86)")]
    posix_roots = ["/Applications", "~/Applications", "/opt", "/usr/local", "/usr/lib", "~", "~/.local/share"]
    return [Path(root).expanduser() for root in [*windows_roots, *posix_roots] if root]


def build_shell_launcher(python_path: str, environment: dict[str, str]) -> bytes:
    """Return a POSIX shell script that runs the plugin with `python_path` and the variables in `environment`."""
    lines = [
        "#!/bin/sh",
        f"[ -x {shlex.quote(python_path)} ] || {{ printf '%s\\n' {shlex.join(MISSING_PYTHON_LINES)}; exit 1; }}",
        "unset PYTHONHOME",
        *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        # Python replaces the shell, so that it receives the signal from ELAN's Cancel button.
        f'exec {shlex.quote(python_path)} {PYTHON_ARGUMENTS} "$@"',
    ]
    return os.fsencode("\n".join(lines) + "\n")


def build_batch_launcher(python_path: str, environment: dict[str, str]) -> bytes:
    """Return a Windows batch file that runs the plugin with `python_path` and the variables in `environment`."""
    escaped_path = python_path.replace("%", "%%")
    echo_commands = "& ".join(f"echo {line}" for line in MISSING_PYTHON_LINES)
    lines = [
        "@echo off",
        # The remaining lines are UTF-8. Without "<nul", chcp would consume ELAN's parameters from stdin.
        "chcp 65001 >nul <nul",
        f'if not exist "{escaped_path}" ({echo_commands}& exit /b 1)',
        "set PYTHONHOME=",
        *(f'set "{name}={value.replace("%", "%%")}"' for name, value in environment.items()),
        f'"{escaped_path}" {PYTHON_ARGUMENTS} %*',
    ]
    return ("\r\n".join(lines) + "\r\n").encode()


def _find_plugin_directories(extensions_dir: StrPath | None) -> list[Path]:
    if extensions_dir:
        directory = Path(extensions_dir).expanduser().absolute()
        if not directory.is_dir():
            raise SetupError(
                f'{directory}: is not a directory.\n  Pass `extensions_dir` with ELAN\'s "extensions" directory.'
            )
        # The user may have passed ELAN's own directory instead.
        subdirectories = (directory / subdirectory for subdirectory in EXTENSIONS_SUBDIRECTORIES)
        return [next(filter(Path.is_dir, subdirectories), directory) / PLUGIN_DIRECTORY_NAME]
    patterns = [f"{ELAN_DIRECTORY_GLOB}/{subdirectory}" for subdirectory in EXTENSIONS_SUBDIRECTORIES]
    matches = {path.resolve() for root in list_install_roots() for pattern in patterns for path in root.glob(pattern)}
    if not matches:
        raise SetupError(
            'cannot find ELAN.\n  Pass `extensions_dir` with its "extensions" directory, such as\n'
            "    Windows  C:\\Users\\NAME\\AppData\\Local\\ELAN_7-0\\app\\extensions\n"
            "    macOS    /Applications/ELAN_7.0.app/Contents/app/extensions\n"
            "    Linux    /opt/elan-7.0/lib/app/extensions"
        )
    return [path / PLUGIN_DIRECTORY_NAME for path in sorted(matches)]


def _build_plugin_files() -> dict[str, bytes]:
    """Return the content of the descriptors, the help pages and the launcher, by file name."""
    resources = [entry for entry in files("elan_isl.recognizers").iterdir() if entry.is_file()]
    plugin_files = {entry.name: entry.read_bytes() for entry in resources if not entry.name.endswith(".py")}
    # ELAN is started from the desktop, so it does not inherit the terminal's environment.
    environment = {
        "ELAN_ISL_CACHE": str(get_cache_directory().absolute()),
        "ELAN_ISL_WEIGHTS": str(get_weights_directory().absolute()),
    }
    if SIZE_LIMIT_VARIABLE in os.environ:
        environment[SIZE_LIMIT_VARIABLE] = os.environ[SIZE_LIMIT_VARIABLE]
    if sys.platform == "win32":
        return plugin_files | {"launch.bat": build_batch_launcher(sys.executable, environment)}
    return plugin_files | {"launch.sh": build_shell_launcher(sys.executable, environment)}


def _run_self_test(plugin_directory: Path) -> None:
    """Start the launcher in `plugin_directory` as ELAN does, and raise SetupError if it fails."""
    desktop_environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_"))
    }
    with tempfile.TemporaryDirectory() as output_directory:
        process = subprocess.run(
            [*LAUNCH_COMMAND, "self_test"],
            cwd=plugin_directory,
            env=desktop_environment,
            input=f'<PARAM><param name="output">{escape(output_directory)}/self_test.xml</param></PARAM>',
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    if process.stdout.splitlines()[-1:] != ["RESULT: DONE."]:
        raise SetupError(
            f"the plugin is in {plugin_directory}, but does not start:\n{process.stdout}"
            "  Install elan-isl with pip into a virtual environment, and run this again from there."
        )
