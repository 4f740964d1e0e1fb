import numpy as np

from tests.own_kernels import launch_of
from tuner.devices.protocol import Read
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


def contents(evaluator, slot, dtype):
    """What the kernel's buffer holds now."""
    memory = evaluator._bench._workspaces[0].memories[slot]
    return np.frombuffer(
        evaluator._context.link.send(Read(memory.flat, 0, memory.layout.data_bytes)).reply.data, dtype
    )


def v(number):
    return MacroValues({"V": number})


def variants_of(code, count, *args, size=(256,), **fields):
    """Variant n defines V as n."""
    variants = {v(n): size for n in range(count)}
    return launch_of(code, *args, size=size, variants=variants, **fields)


def sent_to(link, monkeypatch):
    """A list that gains every message for this runner."""
    messages, send = [], link.send
    monkeypatch.setattr(link, "send", lambda message: messages.append(message) or send(message))
    return messages
