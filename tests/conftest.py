"""Fixtures that the test modules share."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import elan_isl
from elan_isl.cli import main
from elan_isl.synthetic import GLOSSES, SIGNERS, write_eaf, write_video

# Test processes share the cores, and the idle threads of torch would otherwise spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

SIGNS = list(GLOSSES[:3] + GLOSSES[-1:])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Use one temporary cache for all tests, in place of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ELAN_ISL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_export_markers(tmp_path_factory):
    """Record exports in a temporary directory. The keypoint weights stay in the user data directory."""
    marker_directory = tmp_path_factory.mktemp("exports")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("elan_isl.storage.output_files.get_marker_directory", lambda: marker_directory)
        yield


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    """Use an empty cache for one test, and return its directory."""
    cache_directory = tmp_path / "cache"
    monkeypatch.setenv("ELAN_ISL_CACHE", str(cache_directory))
    return cache_directory


@pytest.fixture(scope="session")
def pristine_corpus(tmp_path_factory):
    """Return the directory of a synthetic corpus with four signers, which tests must not modify.

    `a`, `b` and `c` have each of `SIGNS` twice, in glossed spans. `new` has each once, in empty spans.
    """
    directory = tmp_path_factory.mktemp("pristine")
    for seed, (name, signer) in enumerate(zip(["a", "b", "c", "new"], SIGNERS, strict=True)):
        video_path = directory / f"{name}.mp4"
        eaf_path = directory / f"{name}.eaf"
        glosses = SIGNS if name == "new" else 2 * SIGNS
        times_ms = write_video(video_path, signer, glosses, seed=seed)
        spans = [(*times, "" if name == "new" else gloss) for times, gloss in zip(times_ms, glosses, strict=True)]
        write_eaf(eaf_path, video_path, spans, participant=signer.name)
        # The absolute link is broken so that a copy of the corpus uses its own videos.
        eaf_path.write_bytes(eaf_path.read_bytes().replace(directory.as_uri().encode(), b"file:///D:/moved"))
    return directory


@pytest.fixture
def corpus(pristine_corpus, tmp_path, monkeypatch):
    """Return a modifiable copy of `pristine_corpus`, and make it the working directory."""
    directory = shutil.copytree(pristine_corpus, tmp_path / "corpus")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(scope="session")
def shared():
    """Return the directory of reference material next to the repository, or skip the test if it is missing."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "eaf").is_dir():
        pytest.skip("the reference material (../shared) is missing")
    return directory


@pytest.fixture
def run():
    """Return a function that runs the command line with its arguments. An unhandled exception fails the test."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """The directory of an installed plugin, whose path needs quoting."""
    [plugin_directory] = elan_isl.install_plugin(tmp_path_factory.mktemp("ELAN 7.0 Seán's"))
    return plugin_directory
