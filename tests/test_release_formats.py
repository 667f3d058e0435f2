"""The files and the public API of release 0.1.0 must work in every later release."""

import dataclasses
import enum
import hashlib
import inspect
import json
import lzma
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from lxml import etree

import elan_isl
from elan_isl import Articulator, Outcome, Side
from elan_isl.cli import main

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"
PYTHON_DOCUMENTATION = Path(__file__).parents[1] / "docs" / "python.md"
MODEL = "corpus.model"
GLOSS_TIER = "Lexical Gloss"
GLOSSES = ["OPEN-WAVE", "FIST-KNOCK", "POINT-RISE", "THREES-TILT"]


@pytest.fixture
def release_files(tmp_path, monkeypatch):
    """A writable copy of the fixtures, as the working directory."""
    directory = shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release", copy_function=shutil.copyfile)
    monkeypatch.chdir(directory)
    return directory


pytestmark = pytest.mark.usefixtures("release_files")


def read_values(path, tier=GLOSS_TIER):
    return [value.text or "" for value in etree.parse(path).iterfind(f"TIER[@TIER_ID='{tier}']//ANNOTATION_VALUE")]


def read_structure(path):
    """Return the tag, attributes and text of every element, without the indentation."""
    return [(element.tag, dict(element.attrib), (element.text or "").strip()) for element in etree.parse(path).iter()]


def replace_text(path, old, new):
    content = Path(path).read_bytes()
    assert old.encode() in content
    Path(path).write_bytes(content.replace(old.encode(), new.encode(), 1))


def remove_elements(path, xpath):
    tree = etree.parse(path)
    elements = tree.xpath(xpath)
    assert elements
    for element in elements:
        element.getparent().remove(element)
    tree.write(path, encoding="UTF-8", xml_declaration=True)


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def get_only_tier(report):
    assert report.failures == ()
    [file] = report.files
    [tier] = file.tiers
    return tier


def get_glosses(report):
    return [suggestion.gloss for suggestion in get_only_tier(report).suggestions]


def get_outcomes(report):
    return [decision.outcome for decision in get_only_tier(report).decisions]


def test_model_gives_the_released_suggestions():
    report = elan_isl.annotate("new.eaf", model=MODEL)
    probabilities = [suggestion.candidates[0].probability for suggestion in get_only_tier(report).suggestions]
    assert (report.example_count, report.gloss_count) == (34, 6)
    assert get_glosses(report) == GLOSSES
    assert probabilities == pytest.approx([0.935, 0.915, 0.895, 0.945], abs=0.03)
    assert b"model corpus.model 80f10217" in Path("new.eaf").read_bytes()


@pytest.mark.parametrize(("field", "value"), [("thresholds", 0.999), ("weights", 0.0)])
def test_model_calibration_is_used(field, value):
    members = read_archive(MODEL)
    metadata = json.loads(members["model.json"])
    for calibration in metadata["calibrations"].values():
        calibration[field] = dict.fromkeys(calibration[field], value)
    with zipfile.ZipFile(MODEL, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(metadata)}).items():
            archive.writestr(name, content)
    assert get_glosses(elan_isl.annotate("new.eaf", model=MODEL)) == [None] * 4


def test_model_segmenter_is_used():
    report = elan_isl.segment("new.eaf", model=MODEL)
    expected_spans = np.array([(367, 700), (1100, 1333), (1800, 2067), (2500, 2867)])
    assert report.adapted
    assert np.array(get_only_tier(report).spans) == pytest.approx(expected_spans, abs=50)


def test_model_examples_follow_a_renamed_vocabulary_entry():
    replace_text("vocabulary.eaf", ">OPEN-WAVE<", ">HELLO<")
    assert get_glosses(elan_isl.annotate("vocabulary.eaf", model=MODEL)) == ["HELLO", *GLOSSES[1:]]


def test_model_dictionary_clips_are_examples():
    suggestions = get_only_tier(elan_isl.annotate("new.eaf", model=MODEL)).suggestions
    candidates = {candidate.gloss for suggestion in suggestions for candidate in suggestion.candidates}
    assert candidates == {*GLOSSES, "VEE-SLIDE", "ELLS-DROP"}


def test_training_from_the_model_keeps_its_contents_and_recognizes_its_spans():
    report = elan_isl.train("a.eaf", "next.model", start_from=MODEL, quick=True)
    before, after = read_archive(MODEL), read_archive("next.model")
    examples_before, examples_after = (json.loads(members["model.json"])["examples"] for members in (before, after))
    assert report.example_count == 34
    assert sorted(examples_after, key=json.dumps) == sorted(examples_before, key=json.dumps)
    assert after["network.onnx"] == before["network.onnx"]
    assert after["segmenter.bin"] == before["segmenter.bin"]
    for name in ("samples.bin", "embeddings.bin"):
        rows_before, rows_after = (np.frombuffer(members[name], "u1").reshape(34, -1) for members in (before, after))
        assert set(map(bytes, rows_before[8:])) <= set(map(bytes, rows_after))  # the first 8 are those of a.eaf


def test_letter_model_is_used():
    Path("swapped.letters").write_bytes(lzma.decompress(Path("swapped.letters.xz").read_bytes()))
    assert get_glosses(elan_isl.spell("spelling.eaf", model="swapped.letters")) == ["y.i.v.", "w.", None, "v."]


def test_annotate_refreshes_its_own_suggestions_and_keeps_edits():
    replace_text("suggested.eaf", ">POINT-RISE<", ">HOUSE<")
    Path("elan-isl.toml").write_text('format = 1\n[spellings]\nWAVE = ["OPEN-WAVE"]\n')
    tier = get_only_tier(elan_isl.annotate("suggested.eaf", model=MODEL))
    assert tier.reviewed == {"a3", "a4"}
    assert read_values("suggested.eaf", f"{GLOSS_TIER}-suggested") == ["WAVE", "ÉIRE", "HOUSE", "THREES-TILT"]
    tier_names = etree.parse("suggested.eaf").xpath("TIER/@TIER_ID")
    assert tier_names == [f"Lexical Gloss{suffix}" for suffix in ("", "-suggested", "-candidates", "-choice")]


def test_accept_reads_the_authors_and_probabilities_of_suggestions():
    report = elan_isl.accept("suggested.eaf", min_confidence=0.9)
    assert get_outcomes(report) == [Outcome.GUESSED, Outcome.CORRECTED, Outcome.WAITING, Outcome.GUESSED]
    assert read_values("suggested.eaf") == ["OPEN-WAVE", "ÉIRE", "", "THREES-TILT"]


def test_accept_detects_a_stale_suggestion():
    replace_text("suggested.eaf", 'TIME_VALUE="760"', 'TIME_VALUE="700"')
    assert get_outcomes(elan_isl.accept("suggested.eaf", reviewed=True))[0] is Outcome.STALE


def test_clean_removes_the_suggestions_the_added_constraint_and_the_view_settings():
    elan_isl.accept("suggested.eaf")
    [file] = elan_isl.clean("suggested.eaf").files
    remove_elements("new.eaf", "CONSTRAINT[@STEREOTYPE='Symbolic_Association']")
    replace_text("suggested.eaf", ">ÉIRE<", "><")
    assert file.removed_tiers == (f"{GLOSS_TIER}-suggested", f"{GLOSS_TIER}-candidates")
    assert read_structure("suggested.eaf") == read_structure("new.eaf")
    assert not Path("suggested.pfsx").exists()


def test_undo_empties_the_accepted_glosses():
    assert get_outcomes(elan_isl.accept("accepted.eaf", undo=True)) == [Outcome.EMPTIED] * 4
    assert read_values("accepted.eaf") == [""] * 4
    assert etree.parse("accepted.eaf").findall(".//ALIGNABLE_ANNOTATION[@CVE_REF]") == []


def test_guesses_are_not_examples_until_they_are_reviewed():
    assert elan_isl.train("accepted.eaf", "before.model", quick=True).example_count == 2
    assert get_outcomes(elan_isl.accept("accepted.eaf", reviewed=True)).count(Outcome.CONFIRMED) == 2
    assert elan_isl.train("accepted.eaf", "after.model", quick=True).example_count == 4


def test_clean_keeps_the_record_of_guesses():
    assert elan_isl.clean("accepted.eaf").files[0].guess_count == 2
    elan_isl.accept("accepted.eaf", undo=True)
    assert read_values("accepted.eaf") == ["POINT-RISE", "FIST-KNOCK", "", ""]


def test_spell_refreshes_its_own_tiers_and_keeps_edits():
    Path("swapped.letters").write_bytes(lzma.decompress(Path("swapped.letters.xz").read_bytes()))
    assert get_only_tier(elan_isl.spell("spelled.eaf", model="swapped.letters")).reviewed == {"a3"}
    assert read_values("spelled.eaf", f"{GLOSS_TIER}-spelled") == ["y.i.v.", "w.e.", "v."]
    assert not any(read_values("spelled.eaf", f"{GLOSS_TIER}-wordlist"))


def test_clean_removes_the_spellings_and_the_word_list_tier():
    assert len(elan_isl.clean("spelled.eaf").failures) == 1  # the edited spelling would be lost
    remove_elements("spelled.eaf", "//ANNOTATION[.//ANNOTATION_VALUE='w.e.']")
    [file] = elan_isl.clean("spelled.eaf").files
    assert set(file.removed_tiers) == {f"{GLOSS_TIER}-spelled", f"{GLOSS_TIER}-wordlist"}
    assert read_structure("spelled.eaf") == read_structure("spelling.eaf")


def test_cluster_refreshes_its_own_labels_and_keeps_edits():
    [file] = elan_isl.cluster("grouped.eaf", likeness=0.9999, page=None).files
    assert file.left == {"a9"}
    assert list(filter(None, read_values("grouped.eaf", f"{GLOSS_TIER}-group"))) == ["G09"]


def test_clean_removes_the_groups():
    remove_elements("grouped.eaf", "//ANNOTATION[.//ANNOTATION_VALUE='G09']")
    [file] = elan_isl.clean("grouped.eaf").files
    assert file.removed_tiers == (f"{GLOSS_TIER}-group",)
    assert b"isl-group" not in Path("grouped.eaf").read_bytes()
    assert b"elan-isl.group" not in Path("grouped.eaf").read_bytes()
    assert read_values("grouped.eaf") == [""] * 8


def test_segment_replaces_only_its_own_unedited_spans():
    replace_text("segmented.eaf", 'TIME_VALUE="767"', 'TIME_VALUE="700"')
    remove_elements("segmented.eaf", "//ANNOTATION[*/@ANNOTATION_ID='isl_2']")
    tier = get_only_tier(elan_isl.segment("segmented.eaf", model=MODEL))
    assert tier.kept_count == 1
    assert np.array(tier.spans) == pytest.approx(np.array([(1800, 2067), (2500, 2867)]), abs=50)
    assert len(read_values("segmented.eaf", "Signs")) == 3


def test_clean_keeps_the_proposed_spans():
    elan_isl.clean("segmented.eaf")
    assert Path("segmented.eaf").read_bytes() == (RELEASE_DIRECTORY / "segmented.eaf").read_bytes()


def seal_copy(content, source_hash):
    """Return `content` with the seal that docs/formats.md specifies for `source_hash`."""
    blank_digest = b"sha256:" + b"0" * 64
    content = re.sub(rb"1 [0-9a-f]{16} sha256:[0-9a-f]{64}", b"1 " + source_hash + b" " + blank_digest, content)
    return content.replace(blank_digest, b"sha256:" + hashlib.sha256(content).hexdigest().encode())


@pytest.fixture
def sealed_copy(release_files):
    """The seal contains a hash of the source's absolute path, so it is recomputed for the temporary directory."""
    path = release_files / "copies" / "new.eaf"
    content = path.read_bytes()
    assert seal_copy(content, b"cb7264edb80efd98") == content
    source_hash = hashlib.sha256(os.fsencode((release_files / "new.eaf").resolve())).hexdigest()[:16]
    path.write_bytes(seal_copy(content, source_hash.encode()))
    return path


def test_an_unedited_copy_is_replaced(sealed_copy):
    replace_text("new.eaf", 'PARTICIPANT="Signer4"', 'PARTICIPANT="Renamed"')
    assert elan_isl.annotate("new.eaf", model=MODEL, output_dir="copies").failures == ()
    assert b"Renamed" in sealed_copy.read_bytes()


def test_an_edited_copy_is_not_replaced(sealed_copy):
    replace_text(sealed_copy, ">OPEN-WAVE<", ">HOUSE<")
    content = sealed_copy.read_bytes()
    assert len(elan_isl.annotate("new.eaf", model=MODEL, output_dir="copies").failures) == 1
    assert sealed_copy.read_bytes() == content


def test_a_copy_of_another_source_is_not_replaced():
    assert len(elan_isl.annotate("new.eaf", model=MODEL, output_dir="copies").failures) == 1
    assert Path("copies/new.eaf").read_bytes() == (RELEASE_DIRECTORY / "copies" / "new.eaf").read_bytes()


def test_clean_removes_the_seal():
    assert elan_isl.clean("copies/new.eaf").failures == ()
    assert etree.parse("copies/new.eaf").findall("HEADER/PROPERTY") == []


def test_every_setting_is_applied():
    shutil.copy("settings/complete.toml", "elan-isl.toml")
    for source, destination in [("a.mp4", "videos/a.mp4"), ("new.mp4", "other/camera.mp4")]:
        Path(destination).parent.mkdir()
        Path(source).rename(destination)
    for path in ("a.eaf", "new.eaf"):
        replace_text(path, f'TIER_ID="{GLOSS_TIER}"', 'TIER_ID="Lexical Items"')
    report = elan_isl.check(["a.eaf", "new.eaf"])
    assert report.failures == ()
    [first_tier], [second_tier] = (file.tiers for file in report.files)
    assert [file.rules for file in report.files] == [(1,), (2,)]
    assert first_tier.video.samefile("videos/a.mp4")
    assert first_tier.hand is Articulator.RIGHT
    assert second_tier.video.samefile("other/camera.mp4")
    assert (second_tier.offset_ms, second_tier.side) == (40, Side.LEFT)
    assert report.gloss_counts == dict.fromkeys(["WAVE", *GLOSSES[1:]], 2)


def test_written_settings_are_valid():
    shutil.copy("settings/written.toml", "elan-isl.toml")
    replace_text("elan-isl.toml", '# "OPEN-WAVE" =', '"OPEN-WAVE" =')
    replace_text("a.eaf", ">OPEN-WAVE<", ">open-wave<")
    replace_text("a.eaf", ' CVE_REF="e0"', "")
    report = elan_isl.check("a.eaf")
    assert report.files[0].settings.samefile("elan-isl.toml")
    assert report.gloss_counts == dict.fromkeys(GLOSSES, 2)


def test_exported_keypoints_match_the_released_export():
    [export] = elan_isl.export_keypoints("spelling.eaf", "exported").exports
    with np.load(export.keypoints) as actual, np.load("keypoints/spelling.keypoints.npz") as expected:
        for name in expected.files:
            assert (name, actual[name].dtype, actual[name].shape) == (name, expected[name].dtype, expected[name].shape)
        for name in ("format", "time_origin_ms", "time_ms", "picture", "view"):
            np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)
        for name in ("hands", "body", "neck", "nose", "shoulder_width"):
            assert np.nanmedian(np.abs(actual[name] - expected[name])) < 10, name  # pixels


def test_exported_time_series_matches_the_released_export():
    [export] = elan_isl.export_keypoints("spelling.eaf", "exported").exports
    roots = [etree.parse(path).getroot() for path in (export.time_series, "keypoints/spelling.wrists.xml")]
    actual, expected = (np.array([[row.get("t"), *(v.text for v in row)] for row in root], float) for root in roots)
    assert dict(roots[0].attrib) == dict(roots[1].attrib)
    assert actual[:, 0].tolist() == expected[:, 0].tolist()
    assert np.nanmedian(np.abs(actual - expected), axis=0).max() < 0.3


def describe_parameters(name, function):
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {index}"
        yield f"{name}({parameter.name}): {position}"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}): optional"
            if inspect.isfunction(parameter.default) or repr(parameter.default) == "<factory>":
                continue
            yield f"{name}({parameter.name}): default {parameter.default!r}"


def describe_class(name, cls):
    for base in cls.__mro__[1:]:
        if base in (str, Exception) or base.__name__ in elan_isl.__all__:
            yield f"{name}: subclass of {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
    attributes = {key for base in cls.__mro__ if base.__module__.startswith("elan_isl") for key in vars(base)}
    if dataclasses.is_dataclass(cls):
        attributes |= {field.name for field in dataclasses.fields(cls)}
        yield from describe_parameters(name, cls)
    for attribute in attributes:
        if not attribute.startswith("_"):
            yield f"{name}.{attribute}"
            if inspect.isfunction(method := getattr(cls, attribute, None)):
                yield from describe_parameters(f"{name}.{attribute}", method)


def describe_command(name, command):
    yield f"elan-isl {name}"
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            yield f"elan-isl {name}: argument with nargs={parameter.nargs}"
            continue
        kind = "flag" if parameter.is_flag else "repeatable option" if parameter.multiple else "option"
        for option in (*parameter.opts, *parameter.secondary_opts):
            yield f"elan-isl {name} {option}: {kind}"
            if parameter.multiple:  # It accepts every command line that a single-valued option accepts.
                yield f"elan-isl {name} {option}: option"
            yield from (f"elan-isl {name} {option}={choice}" for choice in getattr(parameter.type, "choices", ()))


def describe_public_api():
    """Return one string for each name, parameter, attribute, enum value, command and option."""
    entries = set(elan_isl.__all__)
    for name in elan_isl.__all__:
        value = getattr(elan_isl, name)
        if inspect.isfunction(value):
            entries.update(describe_parameters(name, value))
        elif inspect.isclass(value):
            entries.update(describe_class(name, value))
    for name, command in main.commands.items():
        entries.update(describe_command(name, command))
    return entries


def strip_enum_type_names(entries):
    """Remove the type from each enum member's repr, since a default's type may be an internal name."""
    return {re.sub(r"<\w+\.", "<", entry) for entry in entries}


def test_released_public_api_is_a_subset_of_the_current_one():
    released_entries = set(json.loads(Path("public_api.json").read_text(encoding="utf-8")))
    assert sorted(strip_enum_type_names(released_entries) - strip_enum_type_names(describe_public_api())) == []


@pytest.mark.parametrize("version", ["released", "current"])
def test_documented_example_runs(version, capsys):
    sources = {
        "released": Path("example.txt").read_text(encoding="utf-8"),
        "current": re.search(r"```python\n(.*?)```", PYTHON_DOCUMENTATION.read_text(encoding="utf-8"), re.DOTALL)[1],
    }
    Path("corpus").mkdir()
    for name in ("a.eaf", "a.mp4"):
        shutil.copy(name, "corpus")
    Path(MODEL).unlink()
    exec(sources[version], {})
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == ["200", "960", "1680", "2320"]
    assert [row[2] for row in rows] == GLOSSES
