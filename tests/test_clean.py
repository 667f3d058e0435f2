"""Removing the generated tiers without losing the user's text."""

import random
import re

import pytest
from eaf_tools import (
    CANDIDATES,
    GLOSS,
    SUGGESTED,
    add_cell,
    build_outline,
    edit_eaf,
    find_cells,
    find_tier,
    read_directory,
    strip_generated_elements,
    write_minimal_eaf,
)
from lxml import etree
from review_tools import (
    add_plugin_tiers,
    add_span,
    add_tier,
    copy_elan_reviewed_file,
    drop_header_properties,
    merge_spans,
    read_annotations,
    read_cell_values,
    read_glosses,
    read_guess_ids,
    replace_in_values,
    retime_span,
    save_without_edits,
    set_values,
    split_span,
    write_suggestions,
)

import elan_isl
from elan_isl.eaf.document import Document
from elan_isl.eaf.pfsx import create_view_settings
from elan_isl.tiers.suggestion_writer import SuggestionWriter

TEXTS = ["", "", "", " ", "A", "B C", "SEÁN", "a\r\nb", "<&>\"'", "]]>", "手 0.50", "\t"]


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["USER", "", "", ""]})
    write_suggestions(path, "A")
    return path


def read_tier_names(path):
    return [tier.get("TIER_ID") for tier in etree.parse(path).iter("TIER")]


def read_words(path):
    """Return the words on the gloss tier and the suggestion tier of the file at `path`."""
    return {word for tier in (GLOSS, SUGGESTED) for text in read_glosses(path, tier) for word in text.split()}


def write_random_eaf(path, rng):
    """Write a file with random tiers, times, values, layout and encoding to `path`, and return its tier names."""
    write_minimal_eaf(
        path, {"T0": []}, rng.choice(["", "<PROPERTY/>", '<PROPERTY NAME="lastUsedAnnotationId">1</PROPERTY>'])
    )
    root = etree.parse(path).getroot()
    annotation_ids = (f"{rng.choice(['a', 'isl_', 'x-'])}{number}" for number in range(1, 1000))
    for name in ["T0", *(add_tier(root, name).get("TIER_ID") for name in rng.sample(["T1 ", 'It\'s "É"'], 1))]:
        for _ in range(rng.randint(1, 6)):
            start_ms = rng.randrange(-100, 5000)
            add_span(root, name, next(annotation_ids), start_ms, start_ms + rng.randrange(-50, 900), rng.choice(TEXTS))
    child = add_tier(root, "Child", PARENT_REF="T0")
    for parent in find_cells(root, "T0"):
        for _ in range(rng.choice([0, 1, 1, 2])):
            add_cell(child, next(annotation_ids), parent.get("ANNOTATION_ID"), rng.choice(TEXTS))
    for element in rng.sample(list(root.iter("TIER", "TIME_ORDER", "ANNOTATION_VALUE")), 2):
        element.append(etree.Comment("note"))
        element.set("CUSTOM", "é")
    if rng.random() < 0.3:
        root.remove(root.find("HEADER"))
    if rng.random() < 0.5:
        etree.indent(root.find("TIME_ORDER"), "\t")
    path.write_bytes(etree.tostring(root, encoding=rng.choice(["UTF-8", "UTF-16", "ISO-8859-1"])))
    return read_tier_names(path)


@pytest.mark.parametrize("seed", range(40))
def test_undo_and_clean_restore_random_file(tmp_path, seed):
    rng = random.Random(seed)
    eaf = tmp_path / "a.eaf"
    accepts_and_undoes = seed % 2 == 1
    names = write_random_eaf(eaf, rng)
    original = eaf.read_bytes()
    before = {name: read_annotations(eaf, name) for name in names}
    for name in rng.choices([name for name in names if before[name]], k=3):
        write_suggestions(eaf, {span.id: rng.choice(TEXTS).strip() for span in before[name]}, tier=name)
        assert strip_generated_elements(eaf.read_bytes(), original) == build_outline(etree.fromstring(original))
    if accepts_and_undoes:
        assert not elan_isl.accept(eaf, min_confidence=0.5).failures
        for name in names:
            for old, new in zip(before[name], read_annotations(eaf, name), strict=True):
                if new != old:
                    assert new.is_guess
                    assert new.times == old.times
                    assert not old.value.strip()
        assert not elan_isl.accept(eaf, undo=True).failures
    assert not elan_isl.clean(eaf).failures
    after = etree.parse(eaf).getroot()
    expected = etree.fromstring(original)
    if accepts_and_undoes:
        # Undo does not restore a value that was only whitespace.
        for value in (*after.iter("ANNOTATION_VALUE"), *expected.iter("ANNOTATION_VALUE")):
            value.text = value.text if (value.text or "").strip() else None
    assert build_outline(after) == build_outline(expected)


# The listed seeds above 20 combine merges, splits and dropped header properties.
HISTORY_STEPS = [
    *["type", "type", "split", "merge", "retime", "reject", "replace", "drop properties", "save"],
    *["suggest", "accept", "accept", "accept directory", "undo", "clean"],
]


@pytest.mark.parametrize("seed", [*range(20), 28, 30, 40, 58, 76, 91, 143])
def test_commands_preserve_user_text_and_guess_marks_in_random_history(tmp_path, seed):
    rng = random.Random(seed)
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""] * 8})
    write_suggestions(eaf, "model-A")
    for step in range(16):
        spans = read_annotations(eaf)
        index = rng.randrange(len(spans))
        span = spans[index]
        action = rng.choice(HISTORY_STEPS)
        if action == "type":
            set_values(eaf, rng.choice([GLOSS, SUGGESTED]), **{span.id: f"user{step}"})
        elif action == "split":
            split_span(eaf, span.id, f"b{step}x", (span.start_ms + span.end_ms) // 2)
        elif action == "merge" and index + 1 < len(spans):
            merge_spans(eaf, span.id, spans[index + 1].id)
        elif action == "retime":
            retime_span(eaf, span.id, -7)
        elif action == "reject":
            set_values(eaf, SUGGESTED, **{span.id: ""})
        elif action == "replace":
            replace_in_values(eaf, *rng.choice([("-", "_"), ("_", "."), ("A", "a")]), rng.choice([[], [GLOSS]]))
        elif action == "drop properties":
            drop_header_properties(eaf)
        elif action == "save":
            save_without_edits(eaf)
        else:
            user_words = {word for word in read_words(eaf) if word.startswith("user")}
            if action in ("accept", "undo"):
                options = {"undo": True} if action == "undo" else {"min_confidence": 0.5}
                assert not elan_isl.accept(eaf, **options).failures
            elif action == "accept directory":
                # Once the file is saved, the user's claim to have read it cannot be checked.
                if Document.read_file(eaf).is_unsaved:
                    assert not elan_isl.accept(tmp_path, reviewed=True).failures
            else:
                failures = elan_isl.clean(eaf).failures if action == "clean" else ()
                assert not [failure for failure in failures if "may be your text" not in failure.message]
                write_suggestions(eaf, f"model-A{step}")
            assert user_words <= read_words(eaf)
            assert not [span for span in read_annotations(eaf) if "model" in span.value and not span.is_guess]
            assert not re.search(r"user\d|model.[Aa]", "".join(etree.parse(eaf).find("HEADER").itertext()))


def test_clean_keeps_accepted_glosses_and_guess_marks(eaf, run):
    set_values(eaf, SUGGESTED, a2="FIXED", a4="")
    elan_isl.accept(eaf, min_confidence=0.5)
    before = read_directory(eaf.parent)
    assert "Would remove" in run("clean", eaf, "--dry-run").stdout
    assert read_directory(eaf.parent) == before
    result = run("clean", eaf)
    assert result.exit_code == 0
    assert f'Removed "{SUGGESTED}", "{CANDIDATES}"' in result.stdout
    assert "1 unread guess," in result.stdout
    assert read_tier_names(eaf) == [GLOSS]
    assert read_glosses(eaf) == ["USER", "FIXED", "A", ""]
    assert read_guess_ids(eaf) == ["a3"]
    assert "Nothing to save" in run("clean", eaf).stdout
    elan_isl.accept(eaf, reviewed=True)
    elan_isl.clean(eaf)
    assert read_glosses(eaf)[2] == "A"
    assert b"isl" not in eaf.read_bytes()


def add_dependent_tier(eaf):
    with edit_eaf(eaf) as root:
        add_tier(root, "Notes", PARENT_REF=SUGGESTED)


def add_link_to_cell(eaf):
    with edit_eaf(eaf) as root:
        etree.SubElement(etree.SubElement(root, "REF_LINK_SET"), "CROSS_REF_LINK", REF1="a1", REF2="isl_1")


def add_duplicate_cell(eaf):
    with edit_eaf(eaf) as root:
        tier = find_tier(root, SUGGESTED)
        add_cell(tier, "a90", "a2", "EXTRA")
        tier.insert(0, tier[-1])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda eaf: set_values(eaf, SUGGESTED, a2="FIXED"), f'00:00:01.000 "FIXED" on "{SUGGESTED}"'),
        (lambda eaf: set_values(eaf, SUGGESTED, a1="NOT USER"), '"NOT USER"'),
        (lambda eaf: set_values(eaf, CANDIDATES, a3="ask Úna"), '"ask Úna"'),
        (lambda eaf: (set_values(eaf, SUGGESTED, a2="FIXED"), merge_spans(eaf, "a2", "a3")), '"FIXED A"'),
        (lambda eaf: (add_plugin_tiers(eaf, [("P", 0.9)] * 2), set_values(eaf, "ISL-suggested", s2="Q")), '"Q"'),
        (lambda eaf: (add_plugin_tiers(eaf, [("P", 0.9)]), set_values(eaf, "ISL-candidates", c1="hm")), '"hm"'),
        (add_dependent_tier, 'your tier "Notes"'),
        (add_link_to_cell, "has links"),
        (add_duplicate_cell, '"EXTRA"'),
    ],
)
def test_clean_rejects_file_with_user_edits(eaf, run, edit, message):
    edit(eaf)
    before = read_directory(eaf.parent)
    result = run("clean", eaf)
    assert result.exit_code == 1
    assert message in result.stderr
    assert read_directory(eaf.parent) == before


def test_clean_removes_plugin_tiers_and_time_slots_but_not_user_copy(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", "FIXED"], "ISL-suggested-cp": ["KEPT"]})
    expected = build_outline(etree.parse(eaf).getroot())
    for suffix in ("", "-1"):
        add_plugin_tiers(eaf, [("A", 0.9), ("B", 0.9)], suffix)
    set_values(eaf, "ISL-suggested", s2="FIXED")
    assert len(elan_isl.clean(eaf).files[0].removed_tiers) == 4
    assert build_outline(etree.parse(eaf).getroot()) == expected


def test_clean_removes_tiers_of_elan_review_only_after_accept(shared, tmp_path):
    eaf = copy_elan_reviewed_file(shared, tmp_path)
    (failure,) = elan_isl.clean(eaf).failures
    assert failure.message.count(SUGGESTED) == 2
    assert '"NEW"' in failure.message
    assert '"FIX"' in failure.message
    elan_isl.accept(eaf)
    accepted = read_cell_values(eaf, GLOSS)
    assert not elan_isl.clean(eaf).failures
    assert read_tier_names(eaf) == [GLOSS]
    assert read_cell_values(eaf, GLOSS) == accepted
    assert etree.XMLSchema(file=str(shared / "elan/schemas/EAFv3.0.xsd")).validate(etree.parse(eaf))


@pytest.mark.parametrize("saved_by_elan", [False, True])
def test_clean_removes_view_settings_only_if_unmodified(eaf, saved_by_elan):
    writer = SuggestionWriter(Document.read_file(eaf), "elan-isl test")
    writer.write_suggestions(GLOSS, {})
    create_view_settings(eaf, writer.generated_tiers)
    settings = eaf.with_suffix(".pfsx")
    if saved_by_elan:
        settings.write_bytes(settings.read_bytes() + b"\n")
    elan_isl.clean(eaf)
    assert settings.exists() == saved_by_elan
