import numpy as np

from tests.own_kernels import launch_of
from tuner.devices import protocol as wire
from tuner.measure.task import MeasureTask
from tuner.model.config import Config, MacroValues

EIGHT = Config((8,))


def writing(expression, element="float"):
    """A kernel in which `other` is true at any size but the baseline's."""
    return f"""kernel void k(global const {element} *x, global {element} *y) {{
        const int i = get_global_id(0), other = get_local_size(0) != 4;
        {expression};
    }}"""


def timing(worker, launch, **fields):
    return worker.evaluator(MeasureTask(launch, **fields))


def setup_of(worker, launch):
    with timing(worker, launch) as evaluator:
        return evaluator.setup


def check_launch(worker, launch, config=EIGHT, **fields):
    with timing(worker, launch, **fields) as evaluator:
        return evaluator.check(config)


def check(worker, code, /, *args, check=None, **fields):
    return check_launch(
        worker, launch_of(code, *args, baseline=(4,), has_check=bool(check), **fields), check=check
    )


def contents(worker, sent, dtype, count=256):
    """What the first argument of the last timed launch holds now. `sent` is from `sent_to`."""
    commands = [command for each in sent if isinstance(each, wire.RunBatch) for command in each.commands]
    *_, kernel = (each.timed.kernel for each in commands if isinstance(each, wire.Time))
    *_, buffer = (
        each.handle
        for each in commands
        if isinstance(each, wire.SetObject) and (each.kernel, each.place) == (kernel, 0)
    )
    return np.frombuffer(
        worker.link.send(wire.Read(buffer, 0, count * np.dtype(dtype).itemsize)).reply.data, dtype
    )


def objects_left(sent):
    """How many more objects these messages made than they released."""
    made = sum(
        isinstance(each, wire.Build | wire.MakeKernel | wire.MakeBuffer | wire.MakeSubBuffer) for each in sent
    )
    return made - sum(len(each.handles) for each in sent if isinstance(each, wire.Release))


def v(number):
    return MacroValues({"V": number})


def variants_of(code, count, *args, size=(256,), **fields):
    """Variant n defines V as n."""
    variants = {v(n): size for n in range(count)}
    return launch_of(code, *args, size=size, variants=variants, **fields)


def sent_to(worker, monkeypatch):
    """A list that gains every message for the worker's present runner."""
    link = worker.supervisor.live_context().link
    messages, send = [], link.send
    monkeypatch.setattr(link, "send", lambda message: messages.append(message) or send(message))
    return messages
