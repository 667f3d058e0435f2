"""A review without a browser: its merges with ELAN's saves, its journal, vocabularies, and the server's guards."""

import os
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, edit_eaf, find_cells, find_tier
from lxml import etree
from review_tools import (
    add_span,
    read_annotations,
    read_glosses,
    read_guess_ids,
    retime_span,
    set_values,
    write_suggestions,
)
from test_hand_tiers import DOMINANT, NON_DOMINANT, edit_suggestion, write_hand_tiers
from test_vocabulary import build_vocabulary_xml, read_entry_ids

import elan_isl
from elan_isl.commands.review_session import GlossChoice, ReviewSession
from elan_isl.commands.review_views import ReviewViews
from elan_isl.commands.run_context import RunContext
from elan_isl.tasks.review.letter_model import LetterModel
from elan_isl.tasks.review.new_glosses import NewGlosses
from elan_isl.web.app import create_app

NEW_PATH = Path("new.eaf")
LOCK_PATH = Path("~new.eaf.lock")
HOST = "127.0.0.1:8000"


@pytest.fixture
def open_session(corpus):
    """Return a function that opens a review of the named files, by default of new.eaf with a.eaf as examples."""
    with ExitStack() as stack:

        def open_files(names=("new", "a")):
            with RunContext(jobs=1) as context:
                session = ReviewSession(context, [Path(f"{name}.eaf") for name in names], None, (), None, (), None)
            stack.callback(session.close)
            return session

        yield open_files


@pytest.fixture
def client(open_session):
    app = create_app(open_session(), HOST, "token", lambda: None)
    app.config["SERVER_NAME"] = HOST
    return app.test_client()


def decide_gloss(session, index, text):
    session.decide_glosses([GlossChoice(index, text, session.signs[index].text)])


def save_gloss(session, index, text):
    decide_gloss(session, index, text)
    session.synchronize_files()


def type_in_elan(index, text, path=NEW_PATH):
    set_values(path, GLOSS, **{read_annotations(path)[index].id: text})


def list_notice_kinds(session):
    return [notice["kind"] for notice in ReviewViews(session).describe_status()["notices"]]


def list_options(session, index, text=""):
    return [option.text for option in session.ranker.rank_options(session.signs[index]).select_options(text)]


def test_glosses_that_a_stale_save_in_elan_reverts_are_saved_again(open_session):
    session = open_session()
    save_gloss(session, 0, "FIRST")
    content_in_elan = NEW_PATH.read_bytes()
    save_gloss(session, 1, "SECOND")
    NEW_PATH.write_bytes(content_in_elan)
    type_in_elan(3, "FROM-ELAN")
    session.synchronize_files()
    assert read_glosses(NEW_PATH) == ["FIRST", "SECOND", "", "FROM-ELAN"]
    assert list_notice_kinds(session) == ["changed"]
    assert list_options(session, 2, "from") == ["FROM-ELAN"]


def test_gloss_that_the_user_cleared_in_elan_is_not_written_again(open_session):
    session = open_session()
    save_gloss(session, 0, "FIRST")
    save_gloss(session, 1, "SECOND")
    type_in_elan(0, "")
    session.synchronize_files()
    assert list_notice_kinds(session) == ["conflict"]
    session.resolve_conflicts(NEW_PATH, keeps_review=False)
    assert session.close().failures == ()
    assert read_glosses(NEW_PATH) == ["", "SECOND", "", ""]


def test_undone_gloss_that_the_user_types_in_elan_is_not_cleared(open_session):
    session = open_session()
    save_gloss(session, 0, "FIRST")
    session.undo_decision()
    session.synchronize_files()
    type_in_elan(0, "FIRST")
    session.synchronize_files()
    assert read_glosses(NEW_PATH)[0] == "FIRST"
    assert list_notice_kinds(session) == ["conflict"]


def test_untracked_span_is_ranked_and_its_gloss_is_offered(open_session):
    with edit_eaf(NEW_PATH) as root:
        add_span(root, GLOSS, "outside", 60_000, 60_500)
    session = open_session()
    assert sorted(list_options(session, 4)) == sorted(SIGNS)
    decide_gloss(session, 4, "UNSEEN")
    assert list_options(session, 0, "u") == ["UNSEEN"]


def test_letter_model_completes_an_unseen_word_with_a_common_ending():
    model = LetterModel()
    for letters in product("bcdfgh", repeat=3):
        model.add_word("".join(letters) + "ation")
    completions = model.complete_word("zzat")
    assert max(completions, key=completions.get) == "zzation"


def test_stale_save_after_the_review_can_be_repaired_in_the_next(open_session):
    content_in_elan = NEW_PATH.read_bytes()
    session = open_session()
    decide_gloss(session, 0, "FIRST")
    session.close()
    NEW_PATH.write_bytes(content_in_elan)
    session = open_session()
    session.synchronize_files()
    assert read_glosses(NEW_PATH) == ["", "", "", ""]
    session.resolve_conflicts(NEW_PATH, keeps_review=True)
    assert read_glosses(NEW_PATH) == ["FIRST", "", "", ""]


def test_edit_in_elan_between_reviews_is_no_conflict(open_session):
    session = open_session()
    decide_gloss(session, 0, "FIRST")
    session.close()
    type_in_elan(0, "BETTER")
    assert open_session().close().failures == ()
    assert read_glosses(NEW_PATH)[0] == "BETTER"


def test_decision_follows_a_renumbered_span_but_not_a_retimed_one(open_session):
    session = open_session()
    decide_gloss(session, 0, "FIRST")
    decide_gloss(session, 1, "SECOND")
    with edit_eaf(NEW_PATH) as root:
        first, _, third, _ = find_cells(root, GLOSS)
        first_id = first.get("ANNOTATION_ID")
        first.set("ANNOTATION_ID", third.get("ANNOTATION_ID"))
        third.set("ANNOTATION_ID", first_id)
    retime_span(NEW_PATH, read_annotations(NEW_PATH)[1].id, 50)
    [failure] = session.close().failures
    assert "Both versions are kept" in failure.message
    assert read_glosses(NEW_PATH) == ["FIRST", "", "", ""]


def test_gloss_that_the_page_has_not_shown_is_never_replaced(open_session):
    session = open_session()
    decide_gloss(session, 0, "OTHER-TAB")
    with pytest.raises(elan_isl.ElanIslError, match="changed elsewhere"):
        session.decide_glosses([GlossChoice(0, "MINE", shown_text="")])


def test_undo_of_a_saved_correction_restores_the_spelling_of_the_file(open_session):
    Path("elan-isl.toml").write_text(f'format = 1\n[spellings]\nVARIANT = "{SIGNS[0]}"\n')
    type_in_elan(0, "VARIANT")
    session = open_session()
    save_gloss(session, 0, "CORRECTED")
    assert read_glosses(NEW_PATH)[0] == "CORRECTED"
    session.undo_decision()
    session.close()
    assert read_glosses(NEW_PATH)[0] == "VARIANT"


def test_decision_is_the_users_gloss_where_a_guess_was(open_session):
    write_suggestions(NEW_PATH, "GUESS")
    elan_isl.accept(NEW_PATH, min_confidence=0.5)
    type_in_elan(0, "")
    save_gloss(open_session(), 0, "GUESS")
    assert read_guess_ids(NEW_PATH) == [span.id for span in read_annotations(NEW_PATH)[1:]]
    elan_isl.accept(NEW_PATH, undo=True)
    assert read_glosses(NEW_PATH) == ["GUESS", "", "", ""]


def test_locked_file_is_reported_and_a_truncated_journal_is_recovered(open_session):
    LOCK_PATH.touch()
    session = open_session()
    decide_gloss(session, 0, "FIRST")
    [failure] = session.close().failures
    assert "is open in ELAN" in failure.message
    [journal_path] = Path("elan-isl-backups").glob(".*.review")
    journal_path.write_bytes(journal_path.read_bytes() + b'{"address": ["Lex')
    session = open_session()
    assert session.signs[0].text == "FIRST"
    LOCK_PATH.unlink()
    session.close()
    assert read_glosses(NEW_PATH)[0] == "FIRST"


def test_concurrent_reviews_keep_each_others_decisions(open_session):
    first_session = open_session()
    decide_gloss(first_session, 0, "FIRST")
    second_session = open_session()
    assert second_session.signs[0].text == ""
    save_gloss(second_session, 1, "SECOND")
    first_session.close()
    assert read_glosses(NEW_PATH) == ["FIRST", "SECOND", "", ""]


@pytest.mark.skipif(os.name != "posix", reason="the test reads POSIX modes")
def test_journal_is_no_more_open_than_its_file(open_session):
    NEW_PATH.chmod(0o600)
    decide_gloss(open_session(), 0, "FIRST")
    [journal_path] = Path("elan-isl-backups").glob(".*.review")
    assert journal_path.stat().st_mode & 0o077 == 0


def test_vocabulary_limits_the_options_and_is_linked(open_session):
    with edit_eaf(NEW_PATH) as root:
        for linguistic_type in root.iter("LINGUISTIC_TYPE"):
            linguistic_type.set("CONTROLLED_VOCABULARY_REF", "ISL")
        find_tier(root, GLOSS).set("LANG_REF", "eng")
        root.append(etree.fromstring(build_vocabulary_xml({"e1": SIGNS[0], "e2": "UNUSED"})))
    session = open_session()
    assert list_options(session, 0) == [SIGNS[0], "UNUSED"]
    with pytest.raises(elan_isl.ElanIslError, match='not in the vocabulary "ISL"'):
        decide_gloss(session, 1, SIGNS[1])
    save_gloss(session, 1, "UNUSED")
    assert read_entry_ids(NEW_PATH, GLOSS) == [None, "e2", None, None]


def test_word_endings_are_learned_from_the_glosses():
    words = NewGlosses(["Cantamos, saltamos y bailamos"])
    words.learn_gloss("cantar", (("cantamos", 0),))
    words.learn_gloss("saltar", (("saltamos", 0),))
    scores = words.score_near_words((("bailamos", 0),))
    assert max(scores, key=scores.get) == "bailar"


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/", {}),
        ("/other/status", {}),
        ("/token/status", {"Host": "rebound.invalid:8000"}),
        ("/token/status", {"Origin": "http://127.0.0.1:8001"}),
        ("/token/clips/0/sign", {"Sec-Fetch-Site": "cross-site"}),
    ],
)
def test_request_from_elsewhere_is_refused(client, path, headers):
    assert client.get("/token/status").status_code == 200
    assert client.get(path, headers=headers).status_code == 403


def test_only_clips_of_the_corpus_are_served_and_none_is_cached(client):
    assert client.get("/token/clips/0/sign").headers["Cache-Control"] == "no-store"
    assert client.get("/token/clips/99/sign").status_code == 409
    assert client.get("/token/static/../app.py").status_code == 404


@pytest.mark.parametrize("text", ["", "A\x00B", "FS:…", 501 * "A", "\ud800", 5], ids=lambda text: ascii(text)[:10])
def test_invalid_gloss_is_refused(client, text):
    assert client.post("/token/signs/0", json={"text": text, "shownText": ""}).status_code in (400, 409)
    assert client.get("/token/status").json["status"]["open"] == len(SIGNS)


def test_review_of_unreadable_file_names_the_cause(corpus, run):
    NEW_PATH.write_text("<")
    result = run("review", NEW_PATH, "--no-browser")
    assert result.exit_code == 1
    assert "is not well-formed XML" in result.output


@pytest.mark.parametrize(("gloss", "was_two_handed"), [(SIGNS[3], False), ("OTHER", False), ("OTHER", True)])
def test_accept_leaves_the_other_hand_of_a_one_handed_decision_empty(open_session, gloss, was_two_handed):
    write_hand_tiers("new")
    elan_isl.annotate(["new.eaf", "a.eaf"], precision=0.5)
    session = open_session()
    session.decide_glosses([GlossChoice(3, gloss, "", [True, was_two_handed])])
    session.synchronize_files()
    session.decide_glosses([GlossChoice(3, gloss, gloss, [True, False])])
    session.close()
    [file] = elan_isl.accept(NEW_PATH, reviewed=True).files
    assert read_glosses(NEW_PATH, DOMINANT) == [*SIGNS[:3], gloss]
    assert read_glosses(NEW_PATH, NON_DOMINANT) == [""] * 4
    assert [decision.outcome for decision in file.tiers[1].decisions] == [elan_isl.Outcome.IDLE_HAND]
    edit_suggestion(NEW_PATH, NON_DOMINANT, 3, "1", "choice")
    elan_isl.accept(NEW_PATH)
    assert read_glosses(NEW_PATH, NON_DOMINANT)[3] == SIGNS[3]


def test_accept_fills_both_hands_after_a_one_handed_decision_is_undone(open_session):
    write_hand_tiers("new")
    elan_isl.annotate(["new.eaf", "a.eaf"], precision=0.5)
    session = open_session()
    session.decide_glosses([GlossChoice(3, "OTHER", "", [True, False])])
    session.synchronize_files()
    session.undo_decision()
    session.close()
    elan_isl.accept(NEW_PATH, reviewed=True)
    assert read_glosses(NEW_PATH, NON_DOMINANT)[3] == SIGNS[3]


def test_sign_glossed_on_the_other_hand_alone_is_not_open_in_the_next_review(open_session):
    write_hand_tiers("new", [*SIGNS[:3], ""])
    session = open_session()
    session.decide_glosses([GlossChoice(3, "OTHER", "", [False, True])])
    session.close()
    assert read_glosses(NEW_PATH, NON_DOMINANT)[3] == "OTHER"
    assert not open_session().queue
