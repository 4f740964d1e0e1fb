"""`devices`, `target` and `workloads`: what there is to tune on, and to tune."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.machines import open_board
from tuner.cli.options import JsonFlag, RemoteOption
from tuner.cli.terminal import print_json, print_rows
from tuner.inputs.workloads import bundled_names, open_workload, workload_path
from tuner.model.sizes import format_size
from tuner.model.target import classify, parse_target
from tuner.support.errors import TunerError
from tuner.support.files import read_text

if TYPE_CHECKING:
    from tuner.devices.discovery import ListedDevice
    from tuner.devices.remote.board import Board

app = typer.Typer()


@app.command()
def devices(remote: RemoteOption = None, as_json: JsonFlag = False) -> None:
    """List the OpenCL devices."""
    from tuner.devices.discovery import INSTALL_ADVICE, by_preference

    with open_board(remote) as board:
        found, faults, clock_faults = _examine_all(board)
        gpu = board.connection.gpu if board else None
    default = next((each for each in by_preference(found) if each.index not in faults), None)
    records = [
        {
            "index": each.index,
            **asdict(each.device.id),
            "family": each.device.target.family,
            "model": each.device.target.model,
            **{key: value for key, value in asdict(each.device).items() if key != "id"},
            "non_uniform": bool(each.device.non_uniform_options),
            "default": each is default,
            "unusable": faults.get(each.index),
            "event_times_fault": clock_faults.get(each.index),
            **({"board": asdict(gpu)} if gpu else {}),
        }
        for each in found
    ]
    if as_json:
        print_json(records)
    else:
        for record in records:
            _print_device(record)
        if gpu and str(gpu):
            print(f"The board's GPU: {gpu}" + ", throttled" * gpu.is_throttled)
    if default is None:
        raise TunerError(f"no usable OpenCL device was found. {INSTALL_ADVICE}")


def _examine_all(
    board: "Board | None",
) -> tuple[Sequence["ListedDevice"], dict[int, str], dict[int, str | None]]:
    """Also gives by index why a device is unusable, and what is wrong with its event times."""
    from tuner.devices.discovery import ask_for_devices, list_devices
    from tuner.devices.link import Link, Transport
    from tuner.measure.supervisor import examine

    transport = board.connection.transport if board else Transport.local()
    with Link(transport) as link:
        described = ask_for_devices(link).devices
    found, faults, clock_faults = list_devices(described), {}, {}
    for each in found:
        result = examine(transport, each, described[each.place])
        if isinstance(result, str):
            faults[each.index] = result
        else:
            clock_faults[each.index] = result.fault
    return found, faults, clock_faults


def _print_device(record: dict[str, Any]) -> None:
    remark = f" (unusable: {record['unusable']})" if record["unusable"] else " (default)" * record["default"]
    print(f"{record['index']}: {record['name']}{remark}")
    axes = format_size(record["max_work_item_sizes"])
    facts = {
        "family": f"{record['family']} {record['kind'].upper()}",
        "model": record["model"] or record["hardware"] or "-",
        "driver": f"{record['driver_version']} ({record['platform']})",
        "compute units": record["compute_units"],
        "limits": f"{record['max_work_group_size']} items in a group, {axes} by axis, "
        f"{record['local_memory_bytes'] >> 10} KiB of local memory",
        "fp16": "yes" if record["fp16"] else "no",
        "non-uniform groups": " or ".join(f"with {each}" for each in record["non_uniform_options"]) or "no",
    }
    if fault := record["event_times_fault"]:
        facts["timing"] = f"by the host clock, since event times are {fault}"
    for name, fact in facts.items():
        print(f"   {name:<20}{fact}")


@app.command()
def target(
    name: Annotated[str, typer.Argument(help="A device name, such as 'Mali-G610 r0p0', or a model.")],
    as_json: JsonFlag = False,
) -> None:
    """Classify a device name. Needs no device."""
    try:
        found = parse_target(name)
    except TunerError:
        found = classify(name)
    if as_json:
        print_json({"family": found.family, "model": found.model})
    else:
        print_rows(["family", "model"], [[found.family, found.model or "-"]])


@app.command()
def workloads(
    name: Annotated[str | None, typer.Argument(help="Print this workload's file, to copy and edit.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the bundled workloads, or print one's file."""
    if name is not None and not as_json:
        print(read_text(workload_path(name)), end="")
        return
    records = []
    for each in bundled_names() if name is None else [name]:
        workload = open_workload(each)
        records.append(
            {
                "name": each,
                "configurations": len(workload.uses),
                "description": workload.description,
                "kernels": sorted({use.step.kernel for use in workload.uses}),
                "path": str(workload_path(each)),
            }
        )
    if as_json:
        print_json(records)
        return
    columns = ("name", "configurations", "description")
    print_rows(columns, ([record[column] for column in columns] for record in records))
    print("\nEach covers only the layers that the bundled operators run, not the whole network.")
    print("To make your own: lwstune workloads mobilenet-v1 > mine.toml")
