"""Transports that lead to no proper runner."""

import shlex

import pytest

from tuner.devices.link import Link, Transport
from tuner.devices.protocol import Describe, Reply, StatusCode, Write, frame
from tuner.measure.worker import Worker
from tuner.support.errors import TunerError


def shell(script):
    return Transport(["sh", "-c", script])


@pytest.mark.parametrize(
    ("script", "kind", "reason"),
    [
        ("echo 'Welcome to the board'; exec sleep 60", "crash", "not a reply"),
        (r"printf '\001\000\000\000x'; exec sleep 60", "crash", "not a reply"),
        ("echo 'no such runner' >&2; exit 127", "crash", "status 127: no such runner"),
        ("exit 139", "crash", "crashed the worker"),
        ("exit 142", "timeout", "past its deadline"),
    ],
)
def test_the_loss_of_a_runner_has_a_cause(script, kind, reason):
    link = Link(shell(script))
    receipts = [link.send(message) for message in (Describe(), Write(1, 0, bytes(2**21)), Describe())]
    assert [receipt.reply.status for receipt in receipts] == [StatusCode.LOST] * 3
    assert link.loss.kind == kind
    assert reason in link.loss.reason
    assert link.process.poll() is not None


def test_a_silent_runner_is_ended():
    link = Link(shell("exec sleep 600"), patience_s=0.05)
    assert link.send(Describe()).reply.status == StatusCode.LOST
    assert link.loss.kind == "timeout"


def test_a_missing_command_and_another_version_are_clear_errors(tmp_path):
    with pytest.raises(TunerError, match=r"cannot start .*absent"):
        Worker(transport=Transport([str(tmp_path / "absent")]))
    (tmp_path / "reply").write_bytes(frame(Reply(0, (99,))))
    with pytest.raises(TunerError, match="does not speak version 2"):
        Worker(transport=shell(f"cat {shlex.quote(str(tmp_path / 'reply'))}; exec sleep 60"))


@pytest.mark.parametrize(
    ("given", "cores", "expected"), [(None, {0, 1}, "1"), ("0", {0, 1}, "0"), (None, {1}, None)]
)
def test_pocl_is_pinned_unless_the_user_chose_the_cores(monkeypatch, given, cores, expected):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: cores)
    monkeypatch.delenv("POCL_AFFINITY", raising=False)
    if given:
        monkeypatch.setenv("POCL_AFFINITY", given)
    assert Transport.local().environment.get("POCL_AFFINITY") == expected
