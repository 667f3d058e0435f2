"""The torch networks and their training. No other package imports torch, which is an optional dependency."""

from importlib.util import find_spec

from elan_isl.errors import SetupError


def require_torch(task_description: str, extra_hint: str = "") -> None:
    """Raise a SetupError that names `task_description` and ends with `extra_hint` if a training package is missing."""
    for package in ("torch", "onnxscript"):
        if not find_spec(package):
            raise SetupError(
                f"{task_description} needs {package}, which is not installed.\n"
                f'  In the elan-isl source directory, run: pip install ".[train]"{extra_hint}'
            )
