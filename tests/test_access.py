"""Nothing that elan-isl writes is more open than its sources: modes, groups, access control lists and paths."""

import os
import random
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, write_minimal_eaf
from review_tools import write_suggestions

import elan_isl
from elan_isl.storage import posix_access
from elan_isl.storage.atomic_writes import write_atomically
from elan_isl.storage.posix_access import ACL_ATTRIBUTE, ACL_ENTRY, ACL_HEADER, UNDEFINED_ID
from elan_isl.storage.security_descriptors import (
    ALLOW,
    DENY,
    EVERYONE_SID,
    FULL_CONTROL,
    AccessEntry,
    build_descriptor,
    parse_dacl,
    restrict_descriptor,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX ACLs and extended attributes")
superuser_only = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="acts as other users")
OWNER_ID, COLLEAGUE_ID, OUTSIDER_ID = 5001, 5002, 5003
TEAM_ID, STAFF_ID = 6001, 6002


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]})
    write_suggestions(path, "WAVE", tier=GLOSS)
    shutil.rmtree(tmp_path / "elan-isl-backups")
    return path


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def build_acl(user_bits, group_bits=0, other_bits=0, user_id=COLLEAGUE_ID):
    """Return an ACL with one named user, as `setfacl -m u:USER:BITS` stores it."""
    entries = [(1, 6), (2, user_bits), (4, group_bits), (16, user_bits | group_bits), (32, other_bits)]
    return ACL_HEADER + b"".join(
        ACL_ENTRY.pack(tag, bits, user_id if tag == 2 else UNDEFINED_ID) for tag, bits in entries
    )


def call_as_user(user_id, group_ids, function):
    """Return the result of `function`, which runs with the rights of `user_id` in `group_ids`."""
    previous_group_ids = os.getgroups()
    os.setgroups(group_ids)
    os.setegid(user_id)
    os.seteuid(user_id)
    try:
        return function()
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(previous_group_ids)


def can_access(path, user_id, group_ids=(), mode=os.R_OK):
    return call_as_user(user_id, group_ids, lambda: os.access(path, mode, effective_ids=True))


@pytest.fixture
def public_directory():
    """Return a directory that other users can reach, which pytest's tmp_path is not."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@linux_only
def test_save_keeps_acl_and_extended_attributes_on_file_and_backup(eaf):
    os.setxattr(eaf, ACL_ATTRIBUTE, build_acl(6))
    os.setxattr(eaf, "user.consent", b"restricted")
    [result] = elan_isl.accept(eaf, reviewed=True).files
    for path in (eaf, result.backup):
        assert os.getxattr(path, ACL_ATTRIBUTE) == build_acl(6)
        assert os.getxattr(path, "user.consent") == b"restricted"


@linux_only
def test_save_does_not_inherit_default_acl_of_directory(eaf):
    eaf.chmod(0o640)
    os.setxattr(eaf.parent, "system.posix_acl_default", build_acl(6))
    [result] = elan_isl.accept(eaf, reviewed=True).files
    for path in (eaf, result.backup):
        assert ACL_ATTRIBUTE not in os.listxattr(path)
        assert get_mode(path) == 0o640


def test_save_warns_about_other_hard_links(eaf, run):
    eaf.with_name("link").hardlink_to(eaf)
    assert "had other hard links" in run("accept", "--reviewed", eaf).stderr


@superuser_only
def test_save_by_colleague_keeps_access_of_owner_and_group(eaf, public_directory):
    path = Path(shutil.copy(eaf, public_directory))
    os.chown(path, OWNER_ID, TEAM_ID)
    os.setxattr(path, ACL_ATTRIBUTE, build_acl(6, group_bits=4))
    elan_isl.accept(eaf, reviewed=True)  # This imports the modules, which the colleague may be unable to read.
    assert not call_as_user(COLLEAGUE_ID, [], lambda: elan_isl.accept(path, reviewed=True)).failures
    assert can_access(path, OWNER_ID, mode=os.R_OK | os.W_OK)
    assert can_access(path, OUTSIDER_ID, [TEAM_ID])
    assert not can_access(path, OUTSIDER_ID, [COLLEAGUE_ID])


@superuser_only
def test_save_of_other_users_file_in_sticky_directory_leaves_no_trace(eaf, public_directory):
    public_directory.chmod(0o1777)
    path = Path(shutil.copy(eaf, public_directory))
    os.chown(path, OWNER_ID, TEAM_ID)
    path.chmod(0o666)
    elan_isl.accept(eaf, reviewed=True)
    [failure] = call_as_user(COLLEAGUE_ID, [], lambda: elan_isl.accept(path, reviewed=True)).failures
    assert "sticky bit" in failure.message
    assert list(public_directory.iterdir()) == [path]


@superuser_only
def test_kernel_grants_no_access_to_output_that_it_denies_to_a_source(public_directory):
    rng = random.Random(0)
    readable_count = 0
    for index in range(150):
        directory = public_directory / str(index)
        sources = [directory / "private" / "a.eaf", directory / "a.mp4"]
        sources[0].parent.mkdir(parents=True)
        for path in (*sources, sources[0].parent):
            path.touch()
            os.chown(path, OWNER_ID, rng.choice([TEAM_ID, TEAM_ID, STAFF_ID]))
            group_bits, other_bits, user_bits = rng.choices([0, 5, 5, 7], k=3)
            path.chmod(0o700 | group_bits << 3 | other_bits)
            if rng.random() < 0.3:
                os.setxattr(path, ACL_ATTRIBUTE, build_acl(user_bits, group_bits, other_bits))
        if rng.random() < 0.5:
            os.setxattr(directory, "system.posix_acl_default", build_acl(6, 6, 4))
        output_path = directory / "page.html"
        write_atomically(output_path, b"faces", sources=sources)
        for user_id in (COLLEAGUE_ID, OUTSIDER_ID):
            for group_ids in ([], [0], [TEAM_ID], [STAFF_ID], [TEAM_ID, STAFF_ID]):
                for mode in (os.R_OK, os.W_OK):
                    if can_access(output_path, user_id, group_ids, mode):
                        readable_count += 1
                        assert all(can_access(path, user_id, group_ids, mode) for path in sources), index
    assert readable_count > 100


@superuser_only
def test_output_stays_readable_by_group_of_its_source(tmp_path):
    source_path = tmp_path / "a.eaf"
    source_path.touch(0o640)
    os.chown(source_path, 0, TEAM_ID)
    write_atomically(tmp_path / "output", b"", sources=[source_path])
    assert ((tmp_path / "output").stat().st_gid, get_mode(tmp_path / "output")) == (TEAM_ID, 0o640)


@linux_only
def test_output_is_private_and_empty_until_its_access_is_set(tmp_path, monkeypatch):
    def record_status(path, *arguments):
        statuses.append((get_mode(path), path.stat().st_size))
        return set_access(path, *arguments)

    statuses = []
    set_access = posix_access.set_access
    monkeypatch.setattr(posix_access, "set_access", record_status)
    (tmp_path / "source").touch()
    write_atomically(tmp_path / "output", b"faces", sources=[tmp_path / "source"])
    assert statuses == [(0o600, 0)]
    assert get_mode(tmp_path / "output") == 0o644


@linux_only
@pytest.mark.parametrize("private_pattern", ["*.eaf", "*.mp4", "../corpus"])
def test_outputs_are_as_private_as_eafs_videos_or_their_directory(corpus, private_pattern):
    for path in corpus.glob(private_pattern):
        path.chmod(0o700 if path.is_dir() else 0o600)
    output_directory = corpus.parent / "outputs"
    output_directory.mkdir()
    files = ["a.eaf", "b.eaf"]
    elan_isl.annotate(files, output_dir=output_directory / "copies")
    elan_isl.train(files, output_directory / "a.model", quick=True, segmenter_minutes=0)
    elan_isl.evaluate(files, report=output_directory / "report.html", csv=output_directory / "spans.csv")
    elan_isl.audit(files, csv=output_directory / "audit.csv")
    elan_isl.search(files, gloss=SIGNS[0], limit=1, csv=output_directory / "search.csv")
    modes = {path.name: get_mode(path) for path in output_directory.rglob("*")}
    file_names = ["a.eaf", "a.pfsx", "b.eaf", "b.pfsx", "a.model", "report.html", "audit.csv", "search.csv"]
    file_names.append("spans.csv")
    assert modes == dict.fromkeys(file_names, 0o600) | {"copies": 0o700}


@linux_only
def test_outputs_of_private_video_are_private(corpus):
    Path("new.mp4").chmod(0o600)
    Path("bare").mkdir()
    shutil.copy("new.mp4", "bare")
    elan_isl.check("new.eaf", preview_dir="previews", write_settings=True)
    elan_isl.cluster("new.eaf", page="groups.html", dry_run=True)
    elan_isl.export_keypoints("new.eaf", "exports")
    elan_isl.segment("bare/new.mp4")
    paths = ["elan-isl.toml", "groups.html", "bare/new.eaf", *Path("previews").iterdir(), *Path("exports").iterdir()]
    assert list(map(get_mode, paths)) == [0o600] * 6


def test_pages_and_tables_have_paths_within_corpus(corpus):
    Path("Dublin").mkdir()
    for name in ("b.eaf", "b.mp4"):
        Path(name).rename(Path("Dublin", name))
    Path("c.mp4").write_text("not a video")
    files = [corpus / "a.eaf", corpus / "Dublin/b.eaf", corpus / "c.eaf"]
    elan_isl.search(files, gloss=SIGNS[0], limit=20, csv="search.csv")
    elan_isl.search(files, gloss=SIGNS[0], limit=1, page="search.html")
    elan_isl.evaluate(files, report="report.html")
    assert f",{Path('Dublin/b.eaf')}," in Path("search.csv").read_text("utf-8")
    assert "Left out c.eaf" in Path("report.html").read_text("utf-8")
    for name in ("search.csv", "search.html", "report.html"):
        assert corpus.parent.name not in Path(name).read_text("utf-8")


def test_cluster_writes_default_page_beside_corpus(corpus, run, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    run("cluster", "corpus/new.eaf")
    assert list(corpus.parent.rglob("*.html")) == [corpus / "groups.html"]


def test_windows_descriptor_keeps_only_rights_that_every_source_grants():
    read_mask = 0x120089
    user, team, guests = (bytes.fromhex("010100000000000500000000")[:-4] + bytes([key, 0, 0, 0]) for key in (1, 2, 3))
    default = build_descriptor([AccessEntry(ALLOW, FULL_CONTROL, sid) for sid in (team, guests)])
    eaf = build_descriptor([AccessEntry(DENY, 2, guests), AccessEntry(ALLOW, read_mask, team)])
    video = build_descriptor([AccessEntry(ALLOW, FULL_CONTROL, EVERYONE_SID)])
    assert restrict_descriptor(default, [video], user) == default
    assert parse_dacl(restrict_descriptor(default, [eaf, video], user)) == [
        (ALLOW, FULL_CONTROL, user),
        (DENY, 2, guests),
        (ALLOW, read_mask, team),
    ]
