"""`klamm user` and `klamm acl`."""

import os
import pty
import subprocess
import sys
import termios

import pytest

from harness import calls
from harness.broker import Broker
from harness.commands import Klamm
from harness.logins import SCRAM_HASHES, Login, LoginError
from harness.security import Security, login
from harness.waiting import wait_for


@pytest.fixture(scope="module")
def broker(broker_kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    settings = {"connection.failed.authentication.delay.ms": 0}
    with Broker(broker_kind, folder, settings, security=Security(users=["alice"])) as own:
        yield own


def logs_in_with(broker, user, password):
    def works(mechanism):
        try:
            broker.connect(login=Login(user, password, mechanism)).close()
        except LoginError:
            return False
        return True

    return [mechanism for mechanism in SCRAM_HASHES if works(mechanism)]


def brief(acls):
    return {" ".join(it[key] for key in ("permission", "operation", "resource")) for it in acls}


def test_a_user_is_created_given_a_new_password_and_deleted(broker, klamm, name):
    assert klamm("user", "create", name, stdin="\ufeffgröße 1\r\n") == f"Created user {name}.\n"
    assert logs_in_with(broker, name, "größe 1") == list(SCRAM_HASHES)
    assert {"user": name, "mechanisms": dict.fromkeys(SCRAM_HASHES, 4096)} in klamm.json(
        "user", "list"
    )
    assert "exists already" in klamm.error("user", "create", name, stdin="other")
    assert not klamm.json("user", "create", name, "--if-not-exists", stdin="other")["created"]

    options = ["--mechanism", "scram-sha-512", "--iterations", 8192]
    klamm("user", "set-password", name, *options, stdin="new")
    assert logs_in_with(broker, name, "größe 1") == []
    assert logs_in_with(broker, name, "new") == ["SCRAM-SHA-512"]
    assert [name, "SCRAM-SHA-512", "8192"] in map(str.split, klamm("user", "list").splitlines())

    klamm("user", "delete", name)
    assert logs_in_with(broker, name, "new") == []
    for action in ("delete", "set-password"):
        assert "does not exist" in klamm.error("user", action, name, stdin="x")
    assert not klamm.json("user", "delete", name, "--if-exists")["deleted"]
    assert "the password is empty" in klamm.error("user", "create", name, stdin="\n")


def test_an_administrator_changes_its_own_password(broker, klamm, name):
    klamm("user", "create", name, stdin="old")
    klamm("acl", "add", name, "--cluster", "-o", "alter")

    Klamm(broker, Login(name, "old", "SCRAM-SHA-256"))("user", "set-password", name, stdin="new")

    wait_for("the change", lambda: logs_in_with(broker, name, "new") == list(SCRAM_HASHES))


def test_a_terminal_is_asked_twice_and_does_not_show_the_password(broker, klamm, name):
    main, terminal = pty.openpty()
    # The prompt goes to the terminal that controls the process.
    attach = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", attach, *klamm.command("user", "create", name)]
    with subprocess.Popen(command, stdin=terminal) as process, open(main, "r+b", 0) as screen:
        shown = b""
        for prompt in (b"Password: ", b"Again: "):
            while prompt not in shown:
                shown += screen.read(100)
            wait_for(
                "the echo to go off", lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO
            )
            screen.write(b"typed secret\n")
        assert process.wait(60) == 0
        os.close(terminal)
        shown += screen.read(1000)

    assert b"Created user" in shown and b"secret" not in shown
    assert logs_in_with(broker, name, "typed secret") == list(SCRAM_HASHES)


def test_roles_let_a_user_write_and_read(broker, klamm, name):
    alice = Klamm(broker, login("alice"))
    klamm("topic", "create", name)
    with broker.connect() as wire:
        calls.wait_for_coordinator(wire, name)
    assert "TOPIC_AUTHORIZATION_FAILED" in alice.error("produce", name, stdin="x")

    added = klamm.json("acl", "add", "User:alice", "--producer", "--topic", name)
    assert brief(added) == {"Allow Write Topic", "Allow Describe Topic", "Allow Create Topic"}
    alice("produce", name, stdin="x")
    read = ["consume", name, "--group", name, "--from-beginning", "-n", 1]
    assert "GROUP_AUTHORIZATION_FAILED" in alice.error(*read)

    klamm("acl", "add", "alice", "--consumer", "--prefixed", "-t", name[:-1], "-g", name[:-1])
    assert alice(*read) == "x\n"

    klamm("acl", "add", "alice", "--deny", "-o", "WRITE", "-t", name, "--host", "127.0.0.0/8")
    assert "may not write to any topic" in alice.error("produce", name, stdin="x")
    for command in (["acl", "list"], ["user", "list"], ["acl", "remove", "alice", "--all"]):
        assert "CLUSTER_AUTHORIZATION_FAILED" in alice.error(*command)


def test_acls_are_listed_by_what_they_cover_and_removed_by_what_they_name(klamm, name):
    klamm("acl", "add", name, "-o", "read,describe-configs", "-t", name, "-g", name)
    klamm("acl", "add", name, "-o", "write", "-t", "*", "--transactional-id", name)
    klamm("acl", "add", name, "-o", "delete", "-t", name[:9], "--prefixed", "--deny")

    assert brief(klamm.json("acl", "list", name, "-t", f"{name}-2")) == {
        "Allow Write Topic",
        "Deny Delete Topic",
    }
    row = [f"User:{name}", "Deny", "Delete", "Topic", name[:9], "Prefixed", "*"]
    assert row in map(str.split, klamm("acl", "list").splitlines())

    def removed(*options):
        return brief(klamm.json("acl", "remove", name, *options))

    assert removed("-t", name, "-o", "read") == {"Allow Read Topic"}
    assert removed("-g", name) == {"Allow Read Group", "Allow DescribeConfigs Group"}
    assert "no such ACL" in klamm.error("acl", "remove", name, "-g", name)
    assert removed("-g", name, "--if-exists") == set()
    assert len(removed("--all")) == 3
    assert removed("--all", "--deny") == {"Deny Delete Topic"}
    assert klamm.json("acl", "list", name) == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("add -o read", "pass --topic"),
        ("add -t a", "pass --operation"),
        ("add -o write -t a -g b", "a Group has no operation Write"),
        ("add --consumer -t a", "needs a --topic and a --group"),
        ("add --producer -t a -g b", "needs nothing of a Group"),
        ("add -o read -t orders*", "pass --prefixed"),
        ("add -o read -t * --prefixed", "* is no prefix"),
        ("remove", "pass --topic"),
    ],
)
def test_an_acl_that_would_do_nothing_is_refused(klamm, name, options, reason):
    action, *options = options.split()
    assert reason in klamm.error("acl", action, name, *options)
    assert klamm.json("acl", "list", name) == []
