"""Helpers that write small corpora for the tests of finding files, videos and settings."""

from pathlib import Path

import av
import numpy as np
from eaf_tools import GLOSS, edit_eaf, write_minimal_eaf

from elan_isl.corpus.paths import expand_paths
from elan_isl.corpus.recordings import read_recordings

FRAME_RATE = 5


def format_link(url, origin_ms=0):
    """Return a media link to `url` in a directory that does not exist."""
    return f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/gone/{url}" TIME_ORIGIN="{origin_ms}"/>'


def touch_files(*names):
    """Create the empty files `names`, with their directories."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def write_linked_eaf(name, tiers, header, participants=()):
    """Call `write_minimal_eaf`, and give the first tiers their `participants`."""
    touch_files(name)
    with edit_eaf(write_minimal_eaf(Path(name), tiers, header)) as root:
        for tier, participant in zip(root.iter("TIER"), participants, strict=False):
            tier.set("PARTICIPANT", participant)
    return Path(name)


def write_gloss_eaf(name, header):
    """Write an EAF whose gloss tier ends at 3 s."""
    return write_linked_eaf(name, {GLOSS: ["A", "B", "C"]}, header)


def write_blank_video(name, duration_s):
    """Write a black video."""
    touch_files(name)
    with av.open(str(name), "w") as container:
        stream = container.add_stream("mpeg4", rate=FRAME_RATE, width=32, height=32)
        for _ in range(FRAME_RATE * duration_s):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        container.mux(stream.encode())


def write_settings(text, directory="."):
    """Write a settings file with `text` after its format line."""
    Path(directory, "elan-isl.toml").write_text(f"format = 1\n{text}", encoding="utf-8")


def read_eaf(path, tiers=(), **options):
    """Return the recordings of the file or directory `path`, none of which may fail."""
    recordings, failures = read_recordings(expand_paths(path), tiers, **options)
    assert not failures
    return recordings


def read_failure(path, **options):
    """Return the message of the only failure in the file or directory `path`."""
    _, [failure] = read_recordings(expand_paths(path), (), **options)
    return failure.message
