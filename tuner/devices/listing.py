"""Asks a runner about its devices."""

from tuner.devices import protocol as wire
from tuner.devices.choice import PROBE_SOURCE, Listed, cannot_build
from tuner.devices.link import Link, Transport
from tuner.support.errors import TunerError


def ask_for_devices(link: Link) -> wire.Reply:
    described = link.send(wire.Describe()).reply
    require_runner(link)
    if described.status:
        raise TunerError(f"listing the OpenCL devices failed ({wire.status_name(described.status)})")
    if described.numbers != (wire.VERSION,):
        raise TunerError(f"the runner does not speak version {wire.VERSION} of the device interface")
    if described.data and not described.devices:
        tried = described.data.decode(errors="replace").strip()
        raise TunerError(
            "the board has no OpenCL library with a device. If it has another name, add "
            f"?library=/path/to/it to --remote. These were tried:\n{tried}"
        )
    return described


def why_runner_cannot_use(transport: Transport, listed: Listed) -> str | None:
    with Link(transport) as link:
        opened, built = link.send(wire.Open(listed.place)), link.send(wire.Build.of(1, PROBE_SOURCE, ""))
        if built.reply.status == wire.StatusCode.SUCCESS:
            return None
        if link.loss:
            return link.loss.reason
    if opened.reply.status:
        return f"it does not open ({wire.status_name(opened.reply.status)})"
    log = built.reply.data.decode(errors="replace").strip()
    return cannot_build(TunerError(log or wire.status_name(built.reply.status)))


def require_runner(link: Link) -> None:
    if link.loss:
        raise TunerError(f"opening an OpenCL device failed: {link.loss.reason}. Try another with --device")
