"""Messages that must not mislead: condensed errors, interrupts, lack of memory, and download faults."""

import os
import pickle
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import elan_isl
from elan_isl import Caution, SetupError
from elan_isl.cli.summaries import file_lists
from elan_isl.commands import file_batch
from elan_isl.corpus.spelling_variants import find_spelling_variants
from elan_isl.eaf.elements import read_limited_file
from elan_isl.errors import EafError, get_cause_id
from elan_isl.keypoints import weights
from elan_isl.results import Candidate
from elan_isl.tasks.gloss_recognition.metrics import Prediction, compute_roc_auc

MISSING_VIDEO_COUNT = 30


@pytest.fixture
def partial_corpus(corpus):
    """Return `corpus` with one malformed file, and many files that each link another missing video."""
    content = (corpus / "a.eaf").read_bytes()
    for index in range(MISSING_VIDEO_COUNT):
        (corpus / f"x{index:02}.eaf").write_bytes(content.replace(b"a.mp4", b"x%d.mp4" % index))
    (corpus / "malformed.eaf").write_text("<")
    return corpus


@pytest.mark.parametrize(
    ("command", "last_line_start"),
    [("check", "Ready: 4 of 35 files."), ("evaluate", "In parentheses"), ("annotate", "If a file is open")],
)
def test_command_prints_one_entry_for_each_cause_and_summary_last(partial_corpus, run, command, last_line_start):
    result = run(command, ".")
    assert result.stderr.count("Error: ") == 2
    assert "30 files have this error: x00.eaf, x01.eaf, x02.eaf and 27 more." in result.stderr
    assert result.output.splitlines()[-1].startswith(last_line_start)
    assert len(result.output.splitlines()) < 50


def test_verbose_lists_every_failure(partial_corpus, run):
    assert run("check", ".", "--verbose").stderr.count("\nError: x") == MISSING_VIDEO_COUNT


def test_evaluation_page_is_condensed_but_failures_are_not(partial_corpus):
    evaluation = elan_isl.evaluate(".", report="report.html")
    assert len(evaluation.failures) == MISSING_VIDEO_COUNT + 1
    assert Path("report.html").read_text(encoding="utf-8").count("cannot find the video") == 1


def test_error_for_no_usable_file_is_condensed(partial_corpus, run):
    assert run("audit", "x*.eaf").stderr.count("cannot find the video") == 1


def test_cause_id_separates_wrapped_errors_and_survives_pickling(tmp_path):
    def get_message(path):
        with pytest.raises(EafError) as error_info:
            read_limited_file(path, 1)
        return pickle.loads(pickle.dumps(str(error_info.value)))

    assert get_cause_id(get_message(tmp_path / "absent")) != get_cause_id(get_message(tmp_path))


def test_totals_replace_file_lines_in_large_corpus(corpus, run, monkeypatch):
    monkeypatch.setattr(file_lists, "MAX_DETAILED_FILES", 3)
    stdout = run("annotate", ".").stdout
    assert stdout.startswith("4 files, 28 spans: ")
    assert "Saved 4 files: a.eaf, b.eaf, c.eaf and 1 more." in stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["check"], "4 files, 28 spans: 24 glossed"),
        (["accept", "--min-confidence", 0], "4 files:\n  Filled 4 spans"),
        (["clean"], "4 files: removed 12 tiers"),
    ],
)
def test_totals_count_all_files(corpus, run, monkeypatch, arguments, expected):
    monkeypatch.setattr(file_lists, "MAX_DETAILED_FILES", 3)
    elan_isl.annotate(".")
    assert run(*arguments, ".").stdout.startswith(expected)


def test_lost_scheduler_logs_nothing(corpus, cold_cache):
    pytest.importorskip("distributed")
    script = """if True:
        import subprocess, sys
        import elan_isl
        from elan_isl.compute import dask_backend
        dask_backend.CONNECT_TIMEOUT_SECONDS = 3
        options = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0".split()
        command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *options]
        scheduler = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        try:
            address = next(line for line in scheduler.stderr if "Scheduler at" in line).split()[-1]
            elan_isl.annotate(
                "a.eaf", scheduler=address, progress=lambda stage, *_: "Waiting" in stage and scheduler.kill()
            )
        except elan_isl.SetupError as error:
            print(error)
        finally:
            scheduler.kill()
    """
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "connection to its scheduler was lost" in process.stdout
    assert process.stderr == ""


def test_interrupt_lists_changed_files(corpus, run, monkeypatch):
    save_in_place = file_batch.save_in_place

    def save_and_interrupt(revision):
        backup_path = save_in_place(revision)
        if revision.document.path.name == "b.eaf":
            raise KeyboardInterrupt
        return backup_path

    monkeypatch.setattr(file_batch, "save_in_place", save_and_interrupt)
    assert "Interrupted after saving 2 of 4 files:\n  a.eaf\n  b.eaf\n" in run("annotate", ".").stderr


def test_interrupt_while_cluster_draws_its_page_lists_changed_files(corpus, run, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("elan_isl.commands.cluster.write_gallery", interrupt)
    assert run("cluster", "new.eaf").stderr.count("Interrupted after saving 1 of 1 files:\n  new.eaf\n") == 1


def test_summary_names_backup_of_replaced_output(corpus, run):
    options = ["-o", "m", "--quick", "--segmenter-minutes", 0]
    assert "Backup" not in run("train", "a.eaf", *options).stdout
    stdout = run("train", "b.eaf", *options).stdout
    [backup_path] = Path("elan-isl-backups").glob("m.*.bak")
    assert f"Replaced m. Backup: {backup_path}\n" in stdout


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and sets RLIMIT_AS")
def test_insufficient_memory_is_not_reported_as_malformed_xml(tmp_path):
    script = """if True:
        import resource
        from pathlib import Path
        from elan_isl.eaf.elements import parse_limited_xml
        content = b"<A>" + b'<B C="1">text</B>' * 500_000 + b"</A>"
        limit_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 20_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
        parse_limited_xml(content, 400)
    """
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "EafError: there is not enough memory" in process.stderr


def test_roc_auc_omits_spans_whose_gloss_had_no_example():
    known = [Prediction(gloss, "", True, (Candidate(gloss, 0.9), Candidate("RARE", 0.1))) for gloss in "AB"]
    assert compute_roc_auc([*known, Prediction("RARE", "", False, (Candidate("A", 0.95),))]) == 1


@pytest.mark.parametrize(
    ("glosses", "expected"),
    [
        (["PROTEÍNA", "P-R-O-T-E-I-N-A"], ()),
        (["NS:MARY", "NS:M-A-R-Y"], ()),
        (["TV", "T V"], ()),
        (["CALLE", "C-A-LL-E"], ()),
        (["D-O-G", "DOG", "d_o_g"], (("D-O-G", "d_o_g"),)),
        (["T-SHIRT", "TSHIRT"], (("T-SHIRT", "TSHIRT"),)),
    ],
)
def test_fingerspelling_is_not_variant_of_word(glosses, expected):
    assert find_spelling_variants(dict.fromkeys(glosses, 1)) == expected


def test_check_shows_glosses_of_dictionary_clips(tmp_path, run):
    for name in ("HOUSE-101.mp4", "D%C3%9AN-102.mp4"):
        shutil.copy(Path(__file__).parent / "golden" / "inputs" / "VEE-SLIDE.mp4", tmp_path / name)
    stdout = run("check", tmp_path).stdout
    assert 'HOUSE-101.mp4: "HOUSE"' in stdout
    assert '102.mp4: "DÚN"' in stdout
    assert stdout.endswith("Ready: 2 of 2 files.\n")


def test_check_counts_dictionary_clips_as_train_does(tmp_path):
    for name in ("HOUSE.mp4", "house_.mp4", "XXX.mp4", "TODO.mp4"):
        shutil.copy(Path(__file__).parent / "golden" / "inputs" / "VEE-SLIDE.mp4", tmp_path / name)
    (tmp_path / "elan-isl.toml").write_text('format = 1\nplaceholders = ["TODO"]\n[spellings]\nHOUSE = ["house_"]')
    assert elan_isl.check(tmp_path).gloss_counts == {"HOUSE": 2}


def test_check_is_not_ready_without_keypoint_networks(corpus, run, monkeypatch):
    def raise_error(*arguments):
        raise SetupError("cannot download the keypoint networks.\n  Connect.")

    monkeypatch.setattr("elan_isl.commands.file_inspection.get_graphs", raise_error)
    result = run("check", ".")
    assert result.exit_code == 1
    assert result.stderr.count("Connect.") == 1
    assert result.stdout.endswith("Ready: 0 of 4 files.\n")


def test_model_with_no_matching_gloss_is_reported(corpus):
    elan_isl.train("a.eaf", "a.model", quick=True, segmenter_minutes=0)
    assert elan_isl.evaluate("b.eaf", model="a.model").caution is not Caution.NO_MATCHING_GLOSS
    assert elan_isl.annotate("new.eaf", model="a.model", dry_run=True).caution is not Caution.NO_MATCHING_GLOSS
    Path("b.eaf").write_bytes(Path("b.eaf").read_bytes().replace(b"<ANNOTATION_VALUE>", b"<ANNOTATION_VALUE>x"))
    assert elan_isl.evaluate("b.eaf", model="a.model").caution is Caution.NO_MATCHING_GLOSS
    assert elan_isl.annotate("b.eaf", model="a.model", dry_run=True).caution is Caution.NO_MATCHING_GLOSS


class ForbiddingHandler(BaseHTTPRequestHandler):
    """A plain HTTP server that fails as a mirror, as a proxy and as a TLS endpoint."""

    def handle(self):
        self.request.recv(65536)
        self.wfile.write(b"HTTP/1.0 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


@pytest.mark.parametrize(
    ("scheme", "use_proxy", "expected"),
    [("http", False, "403.*mirror"), ("https", False, "SSL.*PIP_CERT"), ("https", True, "403.*HTTPS_PROXY")],
)
def test_download_error_names_cause(tmp_path, monkeypatch, scheme, use_proxy, expected):
    for name in list(os.environ):
        if name.upper().startswith("PIP_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), ForbiddingHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("ELAN_ISL_WEIGHTS", str(tmp_path))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("PIP_INDEX_URL", f"{scheme}://{address}/simple")
        if use_proxy:
            monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        try:
            with pytest.raises(SetupError, match=f"(?s){expected}"):
                weights.load_float_graphs()
        finally:
            server.shutdown()
