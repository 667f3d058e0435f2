"""Downloading, verifying and converting the keypoint networks' weights, and storing them in the user data directory."""

import hashlib
import io
import logging
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import platformdirs

from elan_isl.errors import SetupError
from elan_isl.options import Progress, Stage, ignore_progress
from elan_isl.storage.atomic_writes import write_atomically

logger = logging.getLogger(__name__)

WEIGHTS_VARIABLE = "ELAN_ISL_WEIGHTS"
"""The environment variable that names either the MediaPipe wheel or a directory for the converted networks."""
WHEEL_SHA256 = "05dc4a9e593655a79558d05d6227d31018c2537a4bd3362b51e230cf22aecfe3"
# Every platform downloads the same wheel, because only its networks are used and none of its code.
DOWNLOAD_COMMAND = (
    "pip download --no-deps --only-binary=:all: --python-version 3.11 --platform manylinux_2_28_x86_64 "
    "mediapipe==0.10.21"
)
FAILED_REQUEST_PATTERN = re.compile(r"(Could not fetch URL .*) - skipping")
DOWNLOAD_REMEDIES = {
    r"ProxyError|\b407\b": "The proxy failed: check HTTPS_PROXY and pip's proxy setting.",
    r"SSLError|ssl certificate": "The TLS connection failed: set PIP_CERT to your network's CA certificate.",
    r"(Client|Server) Error|HTTP error|error responses|No matching distribution": (
        'The package index did not supply them: check the mirror in PIP_INDEX_URL or "pip config list".'
    ),
}
"""The remedy for the first pattern that matches pip's error."""
FLOAT_ARCHIVE_NAME = "keypoints-1.zip"
ARCHIVE_ERRORS = (OSError, KeyError, zipfile.BadZipFile)
"""What `unpack_graphs` raises for an archive that is missing, outdated or corrupt."""


@dataclass(frozen=True)
class NetworkSpec:
    """The location and interface of one of MediaPipe's networks."""

    module_path: str
    """The path under `mediapipe/modules` in the wheel, with no suffix."""
    side_px: int
    """The width and height of the input image."""
    min_input_value: float
    """The input value for black. White is 1."""
    output_count: int
    """The number of leading outputs to keep."""


class KeypointNetwork(Enum):
    """The five keypoint networks. The member names are keys in the archives and in `ranges.npz`."""

    PERSON = NetworkSpec("pose_detection/pose_detection", side_px=224, min_input_value=-1, output_count=2)
    BODY = NetworkSpec("pose_landmark/pose_landmark_full", side_px=256, min_input_value=0, output_count=2)
    RECROP = NetworkSpec("holistic_landmark/hand_recrop", side_px=256, min_input_value=0, output_count=1)
    HAND = NetworkSpec("hand_landmark/hand_landmark_full", side_px=224, min_input_value=0, output_count=3)
    PALM = NetworkSpec("palm_detection/palm_detection_full", side_px=192, min_input_value=0, output_count=2)


def get_weights_directory() -> Path:
    """Return the directory that stores the converted networks."""
    setting = os.environ.get(WEIGHTS_VARIABLE)
    if setting and not _get_local_wheel_path():
        return Path(setting)
    return platformdirs.user_data_path("elan-isl", appauthor=False)


def load_float_graphs(progress: Progress = ignore_progress) -> dict[KeypointNetwork, bytes]:
    """Return each network as an ONNX graph with MediaPipe's original weights. A download is reported to `progress`.

    Raises:
        SetupError: The networks are not stored yet, and cannot be downloaded, verified or written.
    """
    archive_path = get_weights_directory() / FLOAT_ARCHIVE_NAME
    try:
        return unpack_graphs(archive_path)
    except ARCHIVE_ERRORS as error:
        logger.info("Building %s from the MediaPipe wheel, because it cannot be read: %r", archive_path, error)
    progress(Stage.DOWNLOADING_NETWORKS, 0, 1)
    wheel_path = _get_local_wheel_path()
    try:
        archive = _convert_wheel(wheel_path.read_bytes() if wheel_path else _download_wheel())
        archive_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(archive_path, archive)
    except OSError as error:
        raise SetupError(
            f"cannot set up the keypoint networks: {error}.\n"
            f"  Set {WEIGHTS_VARIABLE} to the MediaPipe wheel, or to a writable directory."
        ) from error
    progress(Stage.DOWNLOADING_NETWORKS, 1, 1)
    return unpack_graphs(archive_path)


def pack_graphs(graphs: Mapping[KeypointNetwork, bytes], version: bytes = b"") -> bytes:
    """Return a zip archive of `graphs`, with `version` as its comment."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = version
        for network, graph in graphs.items():
            archive.writestr(_get_member_name(network), graph)
    return buffer.getvalue()


def unpack_graphs(path: Path, version: bytes = b"") -> dict[KeypointNetwork, bytes]:
    """Read the graphs from the archive at `path`. Raise KeyError if it was not packed with `version`."""
    with zipfile.ZipFile(path) as archive:
        if archive.comment != version:
            raise KeyError(f"expected archive version {version!r}, found {archive.comment!r}")
        return {network: archive.read(_get_member_name(network)) for network in KeypointNetwork}


def _get_member_name(network: KeypointNetwork) -> str:
    return f"{network.name.lower()}.onnx"


def _get_local_wheel_path() -> Path | None:
    setting = os.environ.get(WEIGHTS_VARIABLE, "")
    return Path(setting) if setting.endswith(".whl") else None


def _download_wheel() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-P", "-m", *DOWNLOAD_COMMAND.split(), "--disable-pip-version-check", "--no-input"]
        # pip reports a failed request to the index only in its log, and then blames the requirement.
        log_path = Path(directory, "pip.log")
        log_path.touch()
        command += ["--dest", directory, "--log", str(log_path)]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if process.returncode:
            cause, remedy = _diagnose_download(log_path.read_text(encoding="utf-8", errors="replace"), process.stderr)
            raise SetupError(
                f"cannot download the keypoint networks, which the first run needs. pip reported: {cause}\n"
                f"  {remedy} Or, on another computer, run\n"
                f"    {DOWNLOAD_COMMAND}\n"
                f"  then copy that file to this computer and set {WEIGHTS_VARIABLE} to its path."
            )
        return next(Path(directory).glob("*.whl")).read_bytes()


def _diagnose_download(log_text: str, error_output: str) -> tuple[str, str]:
    """Return the cause of a failed download and its remedy, from pip's `log_text` and `error_output`."""
    causes = FAILED_REQUEST_PATTERN.findall(log_text) or error_output.strip().splitlines() or ["no reason"]
    remedies = (remedy for pattern, remedy in DOWNLOAD_REMEDIES.items() if re.search(pattern, causes[-1]))
    return causes[-1], next(remedies, "Connect to the internet and try again.")


def _convert_wheel(wheel: bytes) -> bytes:
    if hashlib.sha256(wheel).hexdigest() != WHEEL_SHA256:
        raise SetupError(
            "the MediaPipe wheel with the keypoint networks is damaged, or is another version.\n"
            f"  Try again. If {WEIGHTS_VARIABLE} names the file, download it again with\n    {DOWNLOAD_COMMAND}"
        )
    from elan_isl.keypoints.tflite_conversion import convert_to_onnx

    graphs = {}
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        for network in KeypointNetwork:
            spec = network.value
            flatbuffer = archive.read(f"mediapipe/modules/{spec.module_path}.tflite")
            graphs[network] = convert_to_onnx(flatbuffer, spec.output_count, spec.min_input_value)
    return pack_graphs(graphs)
