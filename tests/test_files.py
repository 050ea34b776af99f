"""Every writer finds the home folder, and keeps a private file private."""

import os
import struct

import pytest

import probcdm as pc

WRITERS = {
    "fit": lambda fit, path: fit.save(path),
    "table": lambda fit, path: pc.reporting.write_csv(fit.mastery(), path),
    "mastery": lambda fit, path: pc.reporting.write_mastery(fit.mastery(), path),
    "report": lambda fit, path: pc.reporting.report(fit, path, overwrite=True),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def old(home):
    (home / "result").write_text("old")
    os.utime(home / "result", (0, 0))
    return home / "result"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_private_file_at_home_is_replaced_and_stays_private(small, old, writer):
    old.chmod(0o600)
    WRITERS[writer](small.truth, "~/result")
    assert os.listdir() == ["home"] and old.read_bytes() != b"old"
    assert old.stat().st_mode & 0o777 == 0o600 and old.stat().st_mtime > 0


def test_what_is_at_home_is_found(small, old, home):
    with pytest.raises(pc.DataError, match="already exists"):
        pc.reporting.report(small.truth, "~/result")
    for path in ("~/fit.nc", "~draft.nc"):
        small.truth.save(path)
        assert pc.load(path).mastery().equals(small.truth.mastery())
    pc.study(lambda seed: {"seed": seed}, 1, resume="~/study")
    assert (home / "study/seed-0.json").exists() and sorted(os.listdir()) == ["home", "~draft.nc"]


@pytest.mark.parametrize("member", [True, False])
def test_no_other_group_gains_the_file(small, old, member, monkeypatch):
    def refuse(*_):
        raise PermissionError

    others = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {old.stat().st_gid}
    if not others:
        pytest.skip("needs a user with two groups")
    os.chown(old, -1, group := min(others))
    old.chmod(0o640)
    if not member:
        monkeypatch.setattr(os, "chown", refuse)
    small.truth.save(old)
    assert (old.stat().st_gid == group, old.stat().st_mode & 0o777) == (member, 0o640 if member else 0o600)


def test_an_access_list_is_kept(small, old):
    entries = [(1, 6, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # the owner, and one reader
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(old, "system.posix_acl_access", access)
    except (OSError, AttributeError):
        pytest.skip("needs a file system with POSIX access lists")
    small.truth.save(old)
    assert os.getxattr(old, "system.posix_acl_access") == access


def test_only_a_file_is_replaced(small, home):
    os.mkfifo("pipe")
    for path in (home, "pipe"):
        with pytest.raises(pc.DataError, match="where a file would go"):
            small.truth.save(path)
