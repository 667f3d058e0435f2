"""Compare the stdout and the written files of every command with the golden files in tests/golden.

ELAN_ISL_GOLDEN selects the mode:

- unset: portable. Numbers have a tolerance, and values that depend on the CPU are ignored.
- `exact`: every character must match. Valid only with the hardware and libraries that wrote the golden files.
- `update`: rewrite the golden files.
"""

import lzma
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from click.testing import CliRunner
from file_descriptions import EXACT_ONLY, describe_file
from lxml import etree

import elan_isl
from elan_isl.cli import main

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
INPUT_DIRECTORY = GOLDEN_DIRECTORY / "inputs"
RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"
MODE = os.environ.get("ELAN_ISL_GOLDEN") or "portable"
CPU = ("--device", "cpu")
GLOSSED_FILES = ("a.eaf", "b.eaf", "c.eaf")
GLOSS_TIER = "Lexical Gloss"

ABSOLUTE_TOLERANCE = 0.06
RELATIVE_TOLERANCE = 0.02
PERCENT_TOLERANCE = 6
BOUNDARY_TOLERANCE_MS = 80
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:\.\d+)?%?)")
VOLATILE_PATTERNS = [
    (r'DATE="[^"]*"', 'DATE="<date>"'),
    (r"\.\d{8}-\d{6}-\d+\.bak", ".<timestamp>.bak"),
    (rf"(elan-isl,? (?:version )?){re.escape(elan_isl.__version__)}", r"\1<version>"),
    (r"(elan-isl\.copy\">1 )[0-9a-f]{16} sha256:[0-9a-f]{64}", r"\1<source> sha256:<digest>"),
    (r'(, run )[0-9a-f]{8}"', r'\1<id>"'),
    (r"(?m)^Runs on the [CG]PU.*(\n  .*)*", "Runs on <device>"),
]
HARDWARE_PATTERNS = [
    (rf"(?m)^{re.escape(EXACT_ONLY)}.*\n", ""),
    (r'("isl_\d+",)(\d+)(,"isl_\d+")', r"\1\2%\3"),  # the probability in a row of elan-isl.suggestions
    (r"\b[0-9a-f]{8}(?:[0-9a-f]{24})?\b", "<checksum>"),
    (r"\b[0-9a-f]{12}(?:[0-9a-f]{4})?\b", "<checksum>"),  # the header records' checksums depend on times and scores
    (r"\| [^\s|]+ (0\.\d\d)", r"| <candidate> \1"),  # candidates after the first are near-ties
    (r"[^\s|>\"]+ (0\.0\d \|)", r"<candidate> \1"),  # so is an improbable first candidate
    (r"(signs, such as )\S+", r"\1<span>"),  # so are the members of a group
]


def parse_lines(text, ignore_order):
    """Return the template and the numbers of each line, with the hardware-dependent values masked."""
    for pattern, replacement in HARDWARE_PATTERNS:
        text = re.sub(pattern, replacement, text)
    if ignore_order:
        text = re.sub(r"(?m)(^ *|<v>)\d+(?=[:.,]? |,)", r"\1<rank>", text)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    if ignore_order:
        lines.sort(key=lambda line: re.sub(r"(?<![:\d])-?\d\.\d+", "", line))
    return [(NUMBER.sub("<number>", line), NUMBER.findall(line)) for line in lines]


def get_tolerance(number, time_tolerance_ms):
    if number.endswith("%"):
        return PERCENT_TOLERANCE
    if "." in number:
        return max(ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE * abs(float(number)))
    return time_tolerance_ms if int(number) >= 100 else 0


def assert_similar(actual, expected, *, ignore_order=False, time_tolerance_ms=0):
    actual_lines, expected_lines = parse_lines(actual, ignore_order), parse_lines(expected, ignore_order)
    assert [template for template, _ in actual_lines] == [template for template, _ in expected_lines]
    for (template, actual_numbers), (_, expected_numbers) in zip(actual_lines, expected_lines, strict=True):
        for actual_number, expected_number in zip(actual_numbers, expected_numbers, strict=True):
            difference = abs(float(actual_number.rstrip("%")) - float(expected_number.rstrip("%")))
            assert difference <= get_tolerance(expected_number, time_tolerance_ms), (template, actual_numbers)


class Recorder:
    """Runs commands in `directory`, and records the stdout of each and the files that it changes."""

    def __init__(self, name, directory):
        self.name, self.directory = name, directory
        self.stdout_lines, self.file_lines = [], []

    def read_files(self):
        paths = (path for path in self.directory.rglob("*") if path.is_file())
        return {path.relative_to(self.directory): path.read_bytes() for path in paths}

    def run_command(self, *arguments, describe=describe_file):
        before = self.read_files()
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        errors = re.search(r"(?ms)^Error: .*", result.stderr)  # progress bars precede the errors
        output = result.stdout + (errors[0] if errors else "")
        self.record_step(f"elan-isl {' '.join(arguments)}", output, result.exit_code, before, describe)

    def run_recognizer(self, name, **parameters):
        Path("output.xml").write_bytes(b"")
        before = self.read_files()
        elements = "".join(
            f'<param name="{key}">{escape(str(value))}</param>'
            for key, value in (parameters | {"output": self.directory / "output.xml"}).items()
        )
        result = subprocess.run(
            [sys.executable, "-X", "utf8", "-m", "elan_isl.plugin", name],
            input=f"<PARAM>{elements}</PARAM>",
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        output = re.sub(r"(?m)^PROGRESS: .*\n", "", result.stdout)  # the stages depend on the cache's contents
        self.record_step(f"recognizer {name}: {', '.join(parameters)}", output, result.returncode, before)

    def record_step(self, title, output, exit_code, before, describe=describe_file):
        after = self.read_files()
        self.stdout_lines += [f"$ {title}", *output.splitlines(), f"exit code {exit_code}", ""]
        self.file_lines.append(f"$ {title}")
        for path in sorted(before.keys() | after.keys(), key=Path.as_posix):
            if path not in after:
                self.file_lines.append(f"--- deleted {path.as_posix()}")
            elif after[path] != before.get(path):
                self.file_lines += [f"--- wrote {path.as_posix()}", *describe(path, after[path])]

    def normalize_lines(self, lines):
        text = "".join(f"{line}\n" for line in lines).replace(str(self.directory), "<directory>")
        for pattern, replacement in VOLATILE_PATTERNS:
            text = re.sub(pattern, replacement, text)
        return text

    def assert_golden(self, *, deterministic=True, **tolerances):
        for kind, lines in {"files": self.file_lines, "stdout": self.stdout_lines}.items():
            path, actual = GOLDEN_DIRECTORY / f"{self.name}.{kind}.txt", self.normalize_lines(lines)
            if MODE == "update":
                path.write_text(actual, encoding="utf-8", newline="\n")
            elif MODE == "exact" and deterministic:
                assert actual == path.read_text(encoding="utf-8")
            else:
                assert_similar(actual, path.read_text(encoding="utf-8"), **tolerances)


@pytest.fixture
def recorder(request, corpus):
    assert MODE in ("portable", "exact", "update"), f"ELAN_ISL_GOLDEN={MODE!r}: expected 'exact' or 'update'"
    # The video encoder is not deterministic, so stored videos replace those that the fixture encoded.
    for directory, names in {RELEASE_DIRECTORY: ("a.mp4", "new.mp4"), INPUT_DIRECTORY: ("b.mp4", "c.mp4")}.items():
        for name in names:
            shutil.copyfile(directory / name, corpus / name)
    return Recorder(request.node.name.removeprefix("test_"), corpus)


@pytest.fixture
def spelling_files(corpus):
    for name in ("spelling.eaf", "spelling.mp4", "words.txt"):
        shutil.copy(RELEASE_DIRECTORY / name, corpus)


def set_values(path, tier, values_by_index):
    tree = etree.parse(path)
    elements = tree.findall(f"TIER[@TIER_ID='{tier}']//ANNOTATION_VALUE")
    for index, value in values_by_index.items():
        elements[index].text = value
    tree.write(path, encoding="UTF-8", xml_declaration=True)


def write_input_tier(path, eaf_path, indices, glossed_count=0):
    """Write the spans of `eaf_path` at `indices` as ELAN passes a tier to a recognizer."""
    tree = etree.parse(eaf_path)
    seconds = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) / 1000 for slot in tree.iter("TIME_SLOT")}
    annotations = list(tree.iter("ALIGNABLE_ANNOTATION"))
    root = etree.Element("TIER", columns="tier_1")
    for index in indices:
        start, end = (f"{seconds[annotations[index].get(f'TIME_SLOT_REF{number}')]:.3f}" for number in (1, 2))
        value = etree.SubElement(etree.SubElement(root, "span", start=start, end=end), "v")
        value.text = annotations[index][0].text if index < glossed_count else ""
    path.write_bytes(etree.tostring(root))
    return path


def test_help(recorder):
    recorder.run_command("--version")
    recorder.run_command("--help")
    for command in sorted(main.commands):
        recorder.run_command(command, "--help")
    recorder.assert_golden()


def test_demo(recorder):
    def describe_unglossed_file(path, content):
        return describe_file(path, content) if path.stem == "Signer4" else []

    recorder.run_command("demo", describe=describe_unglossed_file)
    recorder.assert_golden(deterministic=False)  # demo encodes its own videos


def test_check(recorder):
    set_values("a.eaf", GLOSS_TIER, {0: "open-wave", 1: "FIST-KNOCK?"})
    recorder.run_command("check", ".", "--preview", "previews")
    Path("c.mp4").unlink()
    recorder.run_command("check", ".", "--write-settings")
    recorder.assert_golden()


def test_annotate(recorder):
    recorder.run_command("annotate", ".", "--dry-run", *CPU)
    recorder.run_command("annotate", ".", *CPU)
    recorder.run_command("annotate", ".", *CPU)
    set_values("new.eaf", f"{GLOSS_TIER}-suggested", {1: "ÉIRE"})
    Path("invalid.eaf").write_text("not XML")
    recorder.run_command("annotate", ".", *CPU)
    recorder.assert_golden()


def test_annotate_output_dir(recorder):
    recorder.run_command("annotate", "a.eaf", "new.eaf", "--output-dir", "copies", *CPU)
    recorder.assert_golden()


def test_annotate_only_empty(recorder):
    set_values("a.eaf", GLOSS_TIER, {6: "", 7: ""})
    recorder.run_command("annotate", ".", "--only-empty", "--precision", "0.9", *CPU)
    recorder.assert_golden()


def test_annotate_model(recorder):
    elan_isl.train(GLOSSED_FILES, "corpus.model", quick=True, device="cpu")
    recorder.run_command("annotate", "new.eaf", "--model", "corpus.model", *CPU)
    recorder.assert_golden()


def test_accept(recorder):
    elan_isl.annotate(".", device="cpu")
    set_values("new.eaf", f"{GLOSS_TIER}-suggested", {0: "ÉIRE"})
    recorder.run_command("accept", "new.eaf", "--reviewed", "--dry-run")
    recorder.run_command("accept", "new.eaf", "--reviewed-until", "0:01.7")
    recorder.run_command("accept", "new.eaf", "--min-confidence", "0.5")
    recorder.run_command("accept", "new.eaf", "--reviewed")
    recorder.run_command("accept", "new.eaf", "--undo")
    recorder.assert_golden()


def test_clean(recorder):
    elan_isl.annotate(".", device="cpu")
    elan_isl.accept("new.eaf", min_confidence=0.5)
    set_values("b.eaf", f"{GLOSS_TIER}-suggested", {0: "ÉIRE"})
    recorder.run_command("clean", "new.eaf", "--dry-run")
    recorder.run_command("clean", "a.eaf", "b.eaf", "new.eaf")
    recorder.assert_golden()


def test_train_quick(recorder):
    recorder.run_command("train", "a.eaf", "b.eaf", "-o", "first.model", "--quick", *CPU)
    Path("dictionary").mkdir()
    shutil.copy(INPUT_DIRECTORY / "VEE-SLIDE.mp4", "dictionary")
    recorder.run_command("train", "c.eaf", "dictionary", "--from", "first.model", "-o", "next.model", "--quick", *CPU)
    recorder.assert_golden(time_tolerance_ms=BOUNDARY_TOLERANCE_MS)


def test_train_segmenter(recorder, corpus):
    for name in ("long.eaf", "long.mp4"):  # 40 spans, each shorter than its sign
        shutil.copy(INPUT_DIRECTORY / name, corpus)
    recorder.run_command("train", "long.eaf", "-o", "long.model", "--quick", *CPU)
    recorder.run_command("segment", "new.eaf", "--model", "long.model", *CPU)
    recorder.assert_golden(time_tolerance_ms=BOUNDARY_TOLERANCE_MS)


@pytest.mark.skipif(MODE == "portable", reason="the result of fine-tuning depends on the CPU")
def test_train_fine_tuning(recorder):
    pytest.importorskip("torch", reason='fine-tuning requires the extra "train"')
    recorder.run_command("train", *GLOSSED_FILES, "-o", "tuned.model", *CPU)
    recorder.run_command("annotate", "new.eaf", "--model", "tuned.model", *CPU)
    recorder.assert_golden()


@pytest.mark.skipif(MODE == "portable", reason="the result of training from scratch depends on the CPU")
def test_train_experiment(recorder):
    pytest.importorskip("torch", reason='training requires the extra "train"')
    options = ("--streams", "hands,keypoints,dense-flow", "--frames", "4")
    recorder.run_command("train", *GLOSSED_FILES, "-o", "experiment.model", *options, *CPU)
    recorder.run_command("annotate", "new.eaf", "--model", "experiment.model", *CPU)
    recorder.assert_golden()


def test_evaluate(recorder):
    recorder.run_command("evaluate", *GLOSSED_FILES, "--report", "report.html", *CPU)
    elan_isl.train(["a.eaf", "b.eaf"], "corpus.model", quick=True, device="cpu")
    recorder.run_command("evaluate", "b.eaf", "c.eaf", "--model", "corpus.model", "--json", *CPU)
    recorder.assert_golden()


@pytest.mark.usefixtures("spelling_files")
def test_spell(recorder):
    recorder.run_command("spell", "spelling.eaf", *CPU)
    recorder.run_command("spell", "spelling.eaf", "--words", "words.txt", *CPU)
    Path("swapped.letters").write_bytes(lzma.decompress((RELEASE_DIRECTORY / "swapped.letters.xz").read_bytes()))
    recorder.run_command("spell", "spelling.eaf", "--model", "swapped.letters", "--output-dir", "copies", *CPU)
    recorder.assert_golden()


@pytest.mark.usefixtures("spelling_files")
def test_train_letters(recorder):
    pytest.importorskip("torch", reason='train-letters requires the extra "train"')
    set_values("spelling.eaf", GLOSS_TIER, {1: "w.", 2: "z.", 3: "V"})
    recorder.run_command("train-letters", "spelling.eaf", "-o", "custom.letters", *CPU)
    recorder.assert_golden()


def test_segment(recorder):
    Path("new.eaf").unlink()
    recorder.run_command("segment", "new.mp4", *CPU)
    recorder.run_command("segment", "new.mp4", *CPU)
    recorder.run_command("segment", "a.eaf", "--signing", "running", *CPU)
    recorder.assert_golden(time_tolerance_ms=BOUNDARY_TOLERANCE_MS)


def test_cluster(recorder):
    # The groups have 5, 4, 3 and 1 spans, so that their numbering does not depend on ties.
    set_values("a.eaf", GLOSS_TIER, dict.fromkeys([0, 1, 2, 4, 5, 6], ""))
    set_values("b.eaf", GLOSS_TIER, dict.fromkeys([0, 1, 4], ""))
    recorder.run_command("cluster", "a.eaf", "b.eaf", "new.eaf", *CPU)
    recorder.assert_golden(ignore_order=True)


def test_search(recorder):
    outputs = ("--csv", "hits.csv", "--page", "hits.html")
    recorder.run_command("search", ".", "--like", "new.eaf@0:00.4", "--limit", "6", *outputs, *CPU)
    recorder.run_command("search", ".", "--gloss", "FIST-KNOCK", "--limit", "1", *CPU)
    recorder.run_command("search", ".", "--like", "a.eaf@0:00.4", "--other-signers", "--limit", "5", *CPU)
    recorder.assert_golden(ignore_order=True)


def test_audit(recorder):
    set_values("a.eaf", GLOSS_TIER, {0: "FIST-KNOCK"})
    set_values("c.eaf", GLOSS_TIER, {3: "SYNONYM", 7: "SYNONYM"})
    recorder.run_command("audit", *GLOSSED_FILES, "--limit", "1", "--csv", "audit.csv", "--page", "audit.html", *CPU)
    recorder.assert_golden(ignore_order=True)


def test_keypoints(recorder):
    recorder.run_command("keypoints", "new.eaf", "-o", "keypoints", *CPU)
    recorder.assert_golden()


@pytest.mark.skipif(sys.platform == "win32", reason="the golden files contain the POSIX launcher")
def test_install_plugin(recorder):
    def describe_plugin_file(path, content):
        if path.name != "launch.sh":
            return describe_file(path, content)
        launcher = re.sub(r"(?m)^(export \w+=).*", r"\1<path>", content.decode())
        return re.sub(rf"'?{re.escape(sys.executable)}'?", "<python>", launcher).splitlines()

    Path("extensions").mkdir()
    recorder.run_command("install-plugin", "--extensions-dir", "extensions", describe=describe_plugin_file)
    recorder.run_command("install-plugin", "--extensions-dir", "extensions", "--uninstall")
    recorder.assert_golden()


def test_recognizer_suggest(recorder, corpus):
    spans = write_input_tier(corpus / "spans.xml", "a.eaf", range(8), glossed_count=4)
    recorder.run_recognizer("suggest", video=corpus / "a.mp4", spans=spans)
    recorder.run_recognizer("suggest", video=corpus / "missing.mp4", spans=spans)
    recorder.assert_golden()


def test_recognizer_segment(recorder, corpus):
    spans = write_input_tier(corpus / "spans.xml", "new.eaf", [0])
    recorder.run_recognizer("segment", video=corpus / "new.mp4", spans=spans)
    recorder.assert_golden(time_tolerance_ms=BOUNDARY_TOLERANCE_MS)


def test_recognizer_search(recorder, corpus):
    spans = write_input_tier(corpus / "spans.xml", "a.eaf", range(8))
    sign = write_input_tier(corpus / "sign.xml", "a.eaf", [1])
    recorder.run_recognizer("search", video=corpus / "a.mp4", spans=spans, sign=sign, limit="1.0")
    recorder.assert_golden()


@pytest.mark.usefixtures("spelling_files")
def test_recognizer_spell(recorder, corpus):
    spans = write_input_tier(corpus / "spans.xml", "spelling.eaf", range(4))
    recorder.run_recognizer("spell", video=corpus / "spelling.mp4", spans=spans, words=corpus / "words.txt")
    recorder.assert_golden()
