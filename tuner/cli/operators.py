"""`lwstune workloads`."""

from typing import Annotated

import typer

from tuner.cli.shared import (
    JsonFlag,
    print_json,
    print_rows,
)
from tuner.inputs.workloads import bundled_names, open_workload, workload_path
from tuner.support.files import read_text

app = typer.Typer()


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
