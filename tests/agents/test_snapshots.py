"""Capturing uncommitted work in one checkout, and restoring it in another."""

import os
import random
import shutil

import pytest
from msgspec.structs import replace

from onward import Error
from onward.coding import snapshot as snapshots
from onward.coding.checkout import repository_tag
from onward.coding.restoring import restore
from onward.coding.snapshot import capture
from tests.support.checkouts import Checkout

TOKEN = "ghp_" + "A1b2" * 9


def carry(source, destination, **options):
    return restore(destination.root, capture(source.root, **options).encoded())


def refused_unchanged(checkout, snapshot, why):
    before = checkout.files(), checkout.head
    with pytest.raises(Error, match=why):
        restore(checkout.root, snapshot.encoded())
    assert (checkout.files(), checkout.head) == before


def test_commits_and_every_kind_of_change_arrive_in_another_clone(first, second):
    first.git("switch", "--create", "refunds")
    first.write({"refunds.py": "one\n", "old/a": "a", "swap": "file", "linked": "file"}).commit("Add refunds")
    first.write({"staged.txt": "staged", "app.py": "changed"}).git("add", "staged.txt")
    odd_names = {'new dir/é "x"\n*.txt': "no newline", os.fsdecode(b"\xff"): "", "-rf": "dash", "crlf": "a\r\nb \r\n"}
    first.write(odd_names | {"logo.png": bytes(range(256)), "debug.log": "ignored", "patch": "diff --git a/x b/x\n"})
    for name in ("README.md", "swap", "linked"):
        (first.root / name).unlink()
    shutil.rmtree(first.root / "old")
    first.write({"old": "was a folder", "swap/inner": "was a file"})
    (first.root / "linked").symlink_to("app.py")
    (first.root / "refunds.py").chmod(0o755)

    assert carry(first, second).startswith("Restored")

    assert second.files() == {name: file for name, file in first.files().items() if name != "debug.log"}
    assert (second.head, second.git("branch", "--show-current")) == (first.head, "refunds")
    assert carry(first, second).startswith("Already here")


def test_capturing_changes_no_byte_of_the_repository_and_repeats_exactly(first):
    first.write({"app.py": "stashed"}).git("stash")
    first.write({"unpushed": "x"}).commit()
    first.write({"app.py": "staged"}).git("add", "app.py")
    first.write({"app.py": "unstaged", "new": "untracked"}).git("config", "core.splitIndex", "true")
    os.utime(first.root / "README.md", (1, 1))  # a plain `git status` would now rewrite the index
    before = first.files(with_git=True)

    assert capture(first.root).encoded() == capture(first.root).encoded()
    assert first.files(with_git=True) == before


def test_secrets_large_files_and_other_repositories_are_left_out_and_named(first, second):
    left_out = {
        ".env": "PASSWORD=hunter2",
        "deploy/server.pem": "x",
        ".mcp.json": "{}",
        "settings.py": f"TOKEN = '{TOKEN}'\n",
        "notes.txt": "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "b3Blbn" * 12 + "\n",
        "cache.db": b"\0" + f" {TOKEN}".encode(),
        "dump.bin": b"x" * (snapshots.MAX_FILE_BYTES + 1),
    }
    kept = {
        ".env.example": "PASSWORD=",
        "secrets.py": "lease_seconds_are_counted_from_when_the_request_left_the_client",
    }
    first.write(left_out | kept)
    Checkout.new(first.root / "vendored", file="x")

    said = carry(first, second)

    assert second.files().keys() == {"app.py", "README.md", ".gitignore", *kept}
    assert all(name in said for name in [*left_out, "vendored"])
    assert b"hunter2" not in capture(first.root).encoded() and TOKEN.encode() not in capture(first.root).encoded()


@pytest.mark.parametrize("files", [{".env": "PASSWORD=1"}, {"a.py": TOKEN}, {"big": b"x" * 6_000_000}], ids="abc")
def test_commits_that_hold_such_a_file_travel_as_changes_without_it(first, second, files):
    first.write(files | {"good.py": "kept"}).commit()
    base = second.head

    said = carry(first, second)

    assert "the unpushed commits" in said and next(iter(files)) in said
    assert second.head == base and second.git("status", "--short") == "?? good.py"


def test_deleting_a_large_file_is_a_large_change(origin):
    origin.write({"big": b"x" * 6_000_000}).commit()
    (origin.root / "big").unlink()
    snapshot = capture(origin.root, since=origin.head)
    assert (snapshot.patch, snapshot.left_out) == (b"", ["big (too large)"])


def test_a_secret_that_was_committed_and_then_removed_stays_behind(first):
    first.write({"a.py": TOKEN}).commit()
    first.write({"a.py": "clean"}).commit()
    assert capture(first.root).pack == b""


def test_a_forgotten_build_folder_does_not_crowd_out_real_changes(first, second, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 5)
    first.write({f"a/build/{number}": "x" for number in range(300)} | {"app.py": "edited", "z.py": "new"})

    said = carry(first, second)

    assert (second.read("app.py"), second.read("z.py")) == ("edited", "new")
    assert "no room left" in said and "97 more" in said


@pytest.mark.parametrize("name", ["app.py", "new.py", "ignored.txt", "committed.py"])
def test_local_changes_are_never_overwritten(first, second, name):
    first.write({"committed.py": "theirs"}).commit()
    first.write({"app.py": "theirs", "new.py": "theirs", "ignored.txt": "theirs"})
    second.write({name: "mine", ".git/info/exclude": "ignored.txt\ncommitted.py\n"})

    refused_unchanged(second, capture(first.root), name)


def test_a_local_change_that_is_the_same_is_not_in_the_way(first, second):
    same = {"README.md": "same", "scratch.txt": "same"}
    first.write({"committed.py": "x"}).commit()
    carry(first.write(same | {"app.py": "edited"}), second.write(same))
    assert second.files() == first.files()


def test_other_local_changes_and_commits_are_kept(first, second):
    first.write({"theirs": "x"}).commit()
    first.write({"app.py": "theirs"})
    mine = second.write({"mine": "x"}).commit()
    second.write({"README.md": "mine"})

    assert "onward/" in carry(first, second)

    assert (second.read("app.py"), second.read("README.md"), second.head) == ("theirs", "mine", first.head)
    assert second.git("rev-parse", "main") == mine


def test_a_clone_that_is_ahead_stays_there_and_one_that_is_behind_is_told_to_fetch(origin, second):
    origin.write({"later": "x"}).commit()
    first = origin.clone("first").write({"app.py": "edited"})
    refused_unchanged(second, capture(first.root), "git fetch")

    newest = origin.write({"latest": "x"}).commit()
    second.git("pull")
    carry(first, second)
    assert (second.head, second.read("app.py")) == (newest, "edited")


@pytest.mark.parametrize("path", ["../escaped", ".git/hooks/post-merge", ".GIT/config", "out/escaped"])
def test_a_save_cannot_write_outside_the_working_tree(first, second, tmp_path, path):
    (second.root / "out").symlink_to(tmp_path)
    snapshot = capture(first.write({"placeholder": "x"}).root)
    before = second.files(with_git=True)

    with pytest.raises(Error, match="restored"):
        restore(second.root, replace(snapshot, patch=snapshot.patch.replace(b"placeholder", path.encode())).encoded())

    assert not (tmp_path / "escaped").exists() and second.files(with_git=True) == before


def test_a_save_cannot_pass_options_to_git(first, second):
    first.write({"x": "x"}).commit()
    refused_unchanged(second, replace(capture(first.root), head="--orphan=x"), "no save")
    restore(second.root, replace(capture(first.root), branch="--force").encoded())
    assert second.git("branch", "--show-current").startswith("onward/")
    with pytest.raises(Error, match="no save"):
        restore(second.root, random.Random(1).randbytes(100))


def test_a_repository_with_no_remote_or_no_commit_is_saved_too(origin, second, tmp_path):
    since = origin.head
    origin.write({"a": "1"}).commit()
    carry(origin.write({"b": "2"}), second, since=since)
    assert (second.files(), second.head) == (origin.files(), origin.head)

    unborn, empty = Checkout.new(tmp_path / "unborn"), Checkout.new(tmp_path / "empty")
    carry(unborn.write({"first": "file"}), empty)
    assert empty.files() == unborn.files()


def test_all_checkouts_of_a_repository_share_a_tag(origin, first, tmp_path):
    first.git("worktree", "add", tmp_path / "worktree")
    related = [origin.root, first.root, first.clone("third", "--depth=1").root, tmp_path / "worktree"]
    assert len({repository_tag(root) for root in related}) == 1

    def tag_at(url):
        first.git("remote", "set-url", "origin", url)
        return repository_tag(first.root)

    urls = ["git@example.invalid:a/b.git", "https://u:p@example.invalid/a/b", "ssh://git@example.invalid:22/a/b/"]
    assert len(set(map(tag_at, urls))) == 1
    assert len({tag_at(urls[0]), tag_at("git@example.invalid:a/c.git"), repository_tag(origin.root)}) == 3
