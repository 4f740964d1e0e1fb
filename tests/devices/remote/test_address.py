import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner import TunerError
from tuner.devices.remote.shells import RemoteAddress, shell_for


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ssh://rock5", ("ssh", "rock5", None, None)),
        (" SSH://pi@192.168.1.5:2222/ ", ("ssh", "192.168.1.5", "pi", 2222)),
        ("ssh://[fe80::1]:22", ("ssh", "fe80::1", None, 22)),
        ("adb://", ("adb", "", None, None)),
        ("adb://R58M12ABCDE", ("adb", "R58M12ABCDE", None, None)),
        ("adb://10.0.0.7:5555", ("adb", "10.0.0.7:5555", None, None)),
    ],
)
def test_addresses(text, parts):
    address = RemoteAddress.parse(text)
    assert (address.scheme, address.host, address.user, address.port) == parts


def test_options_are_typed_and_keep_their_text():
    options = RemoteAddress.parse("ssh://b?library=/opt/c++/lib%20mali#1.so&patience=5&processor=arm").options
    assert (options.library, options.patience, options.processor) == ("/opt/c++/lib mali#1.so", 5, "arm")


def test_variables_add_up_and_keep_their_bytes():
    options = RemoteAddress.parse("adb://?env=A=1=2&wait=3&env=B=&env=C=%ff").options
    assert list(map(os.fsencode, options.env)) == [b"A=1=2", b"B=", b"C=\xff"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rock5", "starts with neither"),
        ("ssh://", "names no host"),
        ("ssh://b:x", "Port"),
        ("ssh://b?processor=arm64", "the processors are aarch64"),
        ("ssh://b/home", "has a path"),
        ("ssh://pi:secret@b", "password"),
        ("ssh://-oProxyCommand=id", "characters"),
        ("ssh://a%60id%60@b", "characters"),
        ("ssh://b?libary=x", "libary"),
        ("ssh://b?folder=relative", "folder"),
        ("ssh://b?patience=0", "patience"),
        ("ssh://b?RUSTICL_ENABLE=panfrost", "set with env=NAME=value"),
        ("ssh://b?env=A=x&y", "written %26"),
        ("ssh://b?env=A", "env takes NAME=value"),
        ("ssh://b?env=A;id=1", "env takes NAME=value"),
        ("ssh://b?env=A=%00", "env takes NAME=value"),
        ("ssh://b?env=A=x\ny", "line break"),
        ("ssh://b?env=PATH=/opt:$PATH", "need the board's PATH"),
    ],
)
def test_a_bad_address_names_its_fault(text, cause):
    with pytest.raises(TunerError, match=cause):
        RemoteAddress.parse(text)


@given(st.sampled_from(["ssh://", "adb://", "ssh://u@"]), st.text("ab-@:/?=%[] ;$`'\n\0é1", max_size=12))
def test_no_address_becomes_an_option_or_a_traceback(scheme, rest):
    try:
        address = RemoteAddress.parse(scheme + rest)
    except TunerError:
        return
    assert shell_for(address).command("true")[-1] == "sh -c true"
    assert not address.host.startswith("-") and not set(address.host + (address.user or "")) & set(
        " ;$`'\n\0"
    )
