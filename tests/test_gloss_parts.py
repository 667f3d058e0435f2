"""Sign types, partial candidates, gloss patterns and drift in the text."""

import re

import pympi
import pytest

import elan_isl
from elan_isl import DriftKind, Suggestion
from elan_isl.corpus.gloss_drift import find_drifted_glosses
from elan_isl.corpus.gloss_types import learn_gloss_types
from elan_isl.corpus.glosses import is_doubted_gloss
from elan_isl.tasks.fingerspelling.completion import complete_prefix

TIER = "Lexical Gloss"
GLOSSES = [
    *("PT:PRO1", "PT:PRO2", "PT:DET", "DSL(H):JAR", "DSL(B):LOG", "G(CA):LOOK", "G:WELL", "GO", "LOOK-AT", "LOOK-UP"),
    *("INDEX+me", "INDEX+f", "INDEX+fl", "TV@b", "NU@b", "OK@b", "D-O-G", "G-R", "A-N-A", "SURPRISED"),
]


@pytest.mark.parametrize(
    ("gloss", "expected"),
    [
        ("PT:LOC", "PT"),
        ("DSL(5):BEES", "DSL"),
        ("G:WELL", "G"),
        ("INDEX+c", "INDEX"),
        ("USA@b", "@b"),
        ("O-W-L", "_-_-"),
        ("GO", None),
        ("LOOK-AT", None),
    ],
)
def test_types_are_learned_from_glosses(gloss, expected):
    assert learn_gloss_types(GLOSSES).get_type(gloss) == expected


def test_prefixes_replace_learned_types():
    gloss_types = learn_gloss_types(GLOSSES, ["LOOK-", "G"])
    assert list(map(gloss_types.get_type, ["LOOK-AT", "G:WELL", "GO", "PT:DET"])) == ["LOOK", "G", None, None]


@pytest.mark.parametrize(
    ("gloss", "expected"),
    [
        ("SURPISED", (DriftKind.SPELLING, "SURPRISED")),
        ("look at", (DriftKind.SPELLING, "LOOK-AT")),
        ("DLS(H):DOG", (DriftKind.PREFIX, "DSL(H):DOG")),
        ("PT;LOC", (DriftKind.PREFIX, "PT:LOC")),
        ("PT:", (DriftKind.PREFIX, "")),
        ("DSL(H:DOG", (DriftKind.PREFIX, "")),
        ("PT:PRO3", None),
        ("DSM(H):DOG", None),
    ],
)
def test_only_drifted_glosses_are_found(gloss, expected):
    counts = dict.fromkeys(GLOSSES, 3) | {gloss: 1}
    assert find_drifted_glosses(counts, learn_gloss_types(counts)) == ({gloss: expected} if expected else {})


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("FS:…", "FS:OWL"), ("FS:", "FS:OWL"), ("@b…", "OWL@b"), ("_-_-…", "O-W-L"), ("PT:…", "o.w.l."), ("", "o.w.l.")],
)
def test_fingerspelling_prefix_is_completed(prefix, expected):
    assert complete_prefix(Suggestion("a1", 0, 1, gloss="o.w.l."), prefix).gloss == expected


@pytest.mark.parametrize("gloss", ["FS:…", "DSM(B):… 0.40"])
def test_partial_gloss_is_not_learned(gloss):
    assert is_doubted_gloss(gloss)


@pytest.fixture
def typed_corpus(corpus):
    """The corpus, in which every token of the first sign has a gloss of its own that starts with FS:."""
    first_gloss = min(pympi.Eaf(str(corpus / "a.eaf")).get_annotation_data_for_tier(TIER))[2]
    for name in "abc":
        path = corpus / f"{name}.eaf"
        text = path.read_text(encoding="utf-8")
        for number in (1, 2):
            text = text.replace(f">{first_gloss}<", f">FS:{name}{number}<", 1)
        path.write_text(text, encoding="utf-8")
    return corpus


def annotate_new_file(directory):
    report = elan_isl.annotate(directory, jobs=1)
    [tier] = next(file.tiers for file in report.files if file.path.name == "new.eaf")
    return [suggestion.partial and suggestion.partial.gloss for suggestion in tier.suggestions]


def test_only_the_typed_sign_gets_a_partial_candidate(typed_corpus):
    first_partial, *other_partials = annotate_new_file(typed_corpus)
    assert first_partial == "FS:…"
    assert not any(other_partials)
    assert re.search(r" \| FS:… 0\.\d\d<", (typed_corpus / "new.eaf").read_text(encoding="utf-8"))


def test_empty_prefixes_setting_disables_partial_candidates(typed_corpus):
    (typed_corpus / "elan-isl.toml").write_text("format = 1\nprefixes = []\n", encoding="utf-8")
    assert not any(annotate_new_file(typed_corpus))


def test_partial_gloss_is_not_accepted(typed_corpus):
    annotate_new_file(typed_corpus)
    path = typed_corpus / "new.eaf"
    before, tier_id, after = path.read_text(encoding="utf-8").partition(f'TIER_ID="{TIER}-suggested"')
    after = re.sub(
        r"<ANNOTATION_VALUE(?: ?/>|>[^<]*</\w+>)", "<ANNOTATION_VALUE>FS:…</ANNOTATION_VALUE>", after, count=1
    )
    path.write_text(before + tier_id + after, encoding="utf-8")
    [file] = elan_isl.accept(path, reviewed=True).files
    assert file.tiers[0].decisions[0].outcome is elan_isl.Outcome.INCOMPLETE
    assert min(pympi.Eaf(str(path)).get_annotation_data_for_tier(TIER))[2] == ""


def test_search_expands_a_pattern(typed_corpus):
    report = elan_isl.search(typed_corpus, gloss="FS:*", jobs=1)
    assert sorted(span.gloss for span in report.query) == ["FS:a1", "FS:a2", "FS:b1", "FS:b2", "FS:c1", "FS:c2"]
    assert report.hits[0].span.path.name == "new.eaf"


def test_audit_lists_a_two_handed_marker_with_nothing_on_the_other_hand(corpus):
    eaf = pympi.Eaf(str(corpus / "a.eaf"))
    spans = sorted(eaf.get_annotation_data_for_tier(TIER))
    eaf.remove_tier(TIER)
    for tier, tier_spans in (("RH-IDgloss", spans), ("LH-IDgloss", spans[1:])):
        eaf.add_tier(tier)
        for start_ms, end_ms, gloss in tier_spans:
            eaf.add_annotation(tier, start_ms, end_ms, f"{gloss}-2H")
    eaf.to_file(str(corpus / "hands.eaf"))
    [drift] = elan_isl.audit(corpus / "hands.eaf", tiers=["RH-IDgloss", "LH-IDgloss"], jobs=1).drift
    assert drift.kind is DriftKind.OTHER_HAND
    assert [span.start_ms for span in drift.spans] == [spans[0][0]]


def test_audit_command_prints_and_exports_drift(typed_corpus, run):
    path = typed_corpus / "a.eaf"
    path.write_text(path.read_text(encoding="utf-8").replace(">FS:a1<", ">SF:a1<"), encoding="utf-8")
    result = run("audit", typed_corpus, "--csv", "audit.csv", "--page", "audit.html", "--jobs", 1)
    assert re.search(r"SF:a1 +1 +malformed prefix +FS:a1", result.output)
    assert "malformed prefix" in (typed_corpus / "audit.csv").read_text(encoding="utf-8")
    assert "malformed prefix" in (typed_corpus / "audit.html").read_text(encoding="utf-8")
