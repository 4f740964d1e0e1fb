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
    with pytest.raises(TunerError, match="does not speak version 1"):
        Worker(transport=shell(f"cat {shlex.quote(str(tmp_path / 'reply'))}; exec sleep 60"))
