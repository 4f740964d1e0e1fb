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
        found, faults = _on_board(board) if board else _here()
        gpu = board.connection.gpu if board else None
    default = next((each for each in by_preference(found) if not faults[each.index]), None)
    records = [
        {
            "index": each.index,
            **asdict(each.device.id),
            "family": each.device.target.family,
            "model": each.device.target.model,
            **{key: value for key, value in asdict(each.device).items() if key != "id"},
            "non_uniform": bool(each.device.non_uniform_options),
            "default": each is default,
            "unusable": faults[each.index],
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


def _here() -> tuple[Sequence["ListedDevice"], dict[int, str | None]]:
    from tuner.devices.local import find_devices, why_unusable

    found = find_devices()
    return found, {each.index: why_unusable(each.handle) for each in found}


def _on_board(board: "Board") -> tuple[Sequence["ListedDevice"], dict[int, str | None]]:
    from tuner.devices.discovery import ask_for_devices, list_devices, why_runner_cannot_use
    from tuner.devices.link import Link

    with Link(board.connection.transport) as link:
        found = list_devices(ask_for_devices(link).devices)
    return found, {each.index: why_runner_cannot_use(board.connection.transport, each) for each in found}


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
