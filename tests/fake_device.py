"""A runner that needs no OpenCL driver. Each kernel's source says how long it takes and what goes wrong.

A kernel is ordinary OpenCL C, so that the tuner can read it, but the fake never runs it. It obeys comments:

    // fake: time_ns = 9000 if local_x == 16 else 20000
    // fake: crash = local_x == 4

Each is a Python expression over the macros of the build options and, at a launch, `local_x`, `local_y`,
`local_z`, `items` and `run`, which counts the launches of that kernel at that size from 1. With
`exists(path)`, a test can change what happens and leave the source alone. `DEFAULTS` lists the names to set.

A launch sets the first byte of every buffer whose parameter is not `const`. There are no images.
With a `profiling_timer_resolution` of 0, events have no times.
"""

import json
import os
import random
import re
import signal
import struct
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from os.path import exists

import msgspec

from tuner.devices import protocol as wire
from tuner.devices.link import Transport
from tuner.devices.protocol import Reply, StatusCode

DEFAULTS = {
    # At a build:
    "build_s": "0",
    "build_error": "None",
    "build_crash": "False",
    "bad_binary": "False",
    # What the built kernel claims. Only `required` is enforced, as on drivers that run more than they admit.
    "max_items": "256",
    "local_bytes": "0",
    "required": "None",
    # At a launch:
    "time_ns": "10_000",
    "refuse": "False",
    "lose_context": "False",
    "crash": "False",
    "hang": "False",
    "wrong": "False",
    "overrun": "False",
    "stray_read": "False",
}
FACTS = {
    "position": 0,
    "platform_name": "Fake",
    "name": "Fake device",
    "vendor": "Nobody",
    "version": "OpenCL 1.2",
    "driver_version": "1",
    "extensions": "",
    "type": 2,
    "max_compute_units": 4,
    "max_work_group_size": 256,
    "max_work_item_sizes": (256, 256, 256),
    "local_mem_size": 2**15,
    "global_mem_size": 2**32,
    "max_mem_alloc_size": 2**30,
    "max_constant_buffer_size": 2**16,
    "profiling_timer_resolution": 1,
    "image_support": 0,
    "non_uniform_work_group_support": 0,
}
GPU = 4
_NOISE = 0.005
_HOST_DELAY_NS = 20_000


def faking(code, **formulas):
    """The source, with a comment for each of these."""
    assert formulas.keys() <= DEFAULTS.keys()
    return "".join(f"// fake: {name} = {formula}\n" for name, formula in formulas.items()) + code


def fake_transport(lead_in_factor=1, **facts):
    """`facts` replace those of `FACTS`. A launch with another ahead of it takes `lead_in_factor` as long."""
    command = [sys.executable, "-P", __file__, json.dumps(facts), str(lead_in_factor)]
    return Transport(command, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, is_local=True)


class DriverError(Exception):
    def __init__(self, status, data=b""):
        self.status, self.data = status, data


class Program:
    def __init__(self, code, options):
        self.code, self.options = code, options
        formulas = DEFAULTS | dict(re.findall(r"// fake: (\w+) = (.*)", code))
        self.formulas = {name: compile(formula, name, "eval") for name, formula in formulas.items()}
        self.macros = {name: int(value) for name, value in re.findall(r"-D ?(\w+)=(\d+)\b", options)}
        self.parameters = {
            name: parameters.split(",")
            for name, parameters in re.findall(r"kernel void (\w+)\((.*?)\)", code, re.S)
        }

    def says(self, name, **names):
        return eval(self.formulas[name], self.macros | names | {"exists": exists})


@dataclass
class Kernel:
    program: Program
    name: str
    args: dict = field(default_factory=dict)
    runs: Counter = field(default_factory=Counter)


@dataclass
class Memory:
    data: memoryview
    is_fenced: bool = False


class HelperKernels:
    """The tuner's own kernels. They compare bits, so tolerances and padding need a real driver."""

    def fill(to, _layout, recipe, pattern):
        filling, _, key, _ = struct.unpack("<4I", recipe)
        nbytes = len(to.data)
        to.data[:] = random.Random(key).randbytes(nbytes) if filling else (pattern * nbytes)[:nbytes]

    def lay_guard(memory, layout):
        data_bytes, total_bytes = _extents(layout)
        memory.data[data_bytes:total_bytes] = b"\x38" * (total_bytes - data_bytes)

    def compare(got, wanted, flags, _padding, layout, rule, _element_bytes):
        (data_bytes, total_bytes), (first,) = _extents(layout), struct.unpack_from("<I", rule)
        words = flags.data.cast("I")
        if bytes(got.data[:data_bytes]) != bytes(wanted.data[:data_bytes]):
            words[first] = words[first + 1] = 1
        if bytes(got.data[data_bytes:total_bytes]) != b"\x38" * (total_bytes - data_bytes):
            words[first + 2] = 1

    def perturb(*_):
        """No output here holds its result before the launch, so there is nothing to find."""

    def locate(_memory, address):
        """Every fenced buffer says that it is at address 0."""
        address.data[:] = bytes(8)

    def ask(out):
        """The driver defines no macro."""
        out.data[:2] = b"\n."


def _extents(layout):
    chunks, rest, covered_chunks, _ = struct.unpack("<4I", layout)
    return 16 * chunks + rest, 16 * covered_chunks


class FakeRunner:
    def __init__(self, facts, lead_in_factor):
        self.facts, self.lead_in_factor = wire.DeviceFacts(**FACTS | facts), lead_in_factor
        self.objects, self.noise = {}, random.Random(0)
        self.now_ns, self.has_context, self.last_batch_failed = 0, True, False

    def answer(self, message):
        try:
            return self.serve(message) or Reply(StatusCode.SUCCESS)
        except DriverError as error:
            return Reply(error.status, data=error.data)

    def serve(self, message):
        objects = self.objects
        match message:
            case wire.Describe():
                return Reply(StatusCode.SUCCESS, (wire.VERSION,), devices=(self.facts,))
            case wire.Open():
                objects.clear()
            case wire.Build(handle, code, is_binary, options):
                objects[handle] = self.build(code.decode(), is_binary, options.decode())
            case wire.ReadBinary(handle):
                return Reply(StatusCode.SUCCESS, data=self.program(handle).code.encode())
            case wire.MakeKernel(handle, program, name):
                return self.make_kernel(handle, self.program(program), name)
            case wire.MakeBuffer(handle, nbytes):
                objects[handle] = Memory(memoryview(bytearray(nbytes)))
            case wire.MakeFencedBuffer(handle, nbytes, at_end, is_closed):
                objects[handle] = Memory(memoryview(bytearray(nbytes)), at_end and is_closed)
                return Reply(StatusCode.SUCCESS, (0,))
            case wire.MakeSubBuffer(handle, buffer, origin, nbytes):
                objects[handle] = Memory(objects[buffer].data[origin : origin + nbytes])
            case wire.Write(buffer, offset, data):
                objects[buffer].data[offset : offset + len(data)] = data
            case wire.Read(buffer, offset, nbytes):
                return Reply(StatusCode.SUCCESS, data=bytes(objects[buffer].data[offset : offset + nbytes]))
            case wire.Release(handles):
                for handle in handles:
                    objects.pop(handle, None)
            case wire.RunBatch():
                return self.run_batch(message)
            case _:
                raise DriverError(StatusCode.INVALID_OPERATION)

    def program(self, handle):
        if handle not in self.objects:
            raise DriverError(StatusCode.INVALID_PROGRAM)
        return self.objects[handle]

    def build(self, code, is_binary, options):
        """A binary is the source again."""
        program = Program(code, options)
        if is_binary:
            if program.says("bad_binary"):
                raise DriverError(StatusCode.INVALID_BINARY)
            return program
        time.sleep(program.says("build_s"))
        if program.says("build_crash"):
            signal.raise_signal(signal.SIGKILL)
        if log := program.says("build_error"):
            raise DriverError(StatusCode.BUILD_PROGRAM_FAILURE, log.encode())
        return program

    def make_kernel(self, handle, program, name):
        if name not in program.parameters:
            raise DriverError(StatusCode.INVALID_KERNEL_NAME, ";".join(program.parameters).encode())
        self.objects[handle] = Kernel(program, name)
        required = (program.says("required"), 1, 1) if program.says("required") else (0, 0, 0)
        limits = program.says("max_items"), 1, program.says("local_bytes")
        return Reply(StatusCode.SUCCESS, (len(program.parameters[name]), *limits, *required))

    def run_batch(self, batch):
        if batch.chained and self.last_batch_failed:
            return Reply(StatusCode.SKIPPED, (0,))
        status, done, times, began_ns = StatusCode.SUCCESS, 0, [], self.now_ns
        try:
            for _ in range(batch.repeats):
                done = 0
                for command in batch.commands:
                    times += self.run(command)
                    done += 1
                if batch.within_ms is not None and self.now_ns - began_ns >= 1e6 * batch.within_ms:
                    break
        except DriverError as error:
            status = error.status
        self.last_batch_failed = status != StatusCode.SUCCESS
        return Reply(status, (done, *times))

    def run(self, command):
        """Returns the numbers that it adds to the reply."""
        objects = self.objects
        if not self.has_context:
            raise DriverError(StatusCode.INVALID_COMMAND_QUEUE)
        match command:
            case wire.SetValue(kernel, place, value) | wire.SetLocal(kernel, place, value):
                objects[kernel].args[place] = value
            case wire.SetObject(kernel, place, handle):
                objects[kernel].args[place] = objects.get(handle)
            case wire.Copy(source, target, nbytes):
                objects[target].data[:nbytes] = objects[source].data[:nbytes]
            case wire.Enqueue():
                self.launch(command)
            case wire.Time(timed, ahead, deadline_ms, count):
                mean_ns = sum(self.launch(timed) for _ in range(count)) / count
                event_ns = mean_ns * self.noise.uniform(1 - _NOISE, 1 + _NOISE)
                if event_ns > 1e6 * deadline_ms:
                    signal.raise_signal(signal.SIGALRM)
                start_ns = self.now_ns
                self.now_ns += round(event_ns * (self.lead_in_factor if ahead else 1))
                stamps = [start_ns, self.now_ns] if self.facts.profiling_timer_resolution else [0, 0]
                return [*stamps, self.now_ns - start_ns + _HOST_DELAY_NS // count]
            case _:
                raise DriverError(StatusCode.INVALID_OPERATION)
        return []

    def launch(self, enqueue):
        """Returns its duration."""
        kernel = self.objects[enqueue.kernel]
        parameters = kernel.program.parameters[kernel.name]
        if len(kernel.args) < len(parameters):
            raise DriverError(StatusCode.INVALID_KERNEL_ARGS)
        args = [kernel.args[place] for place in range(len(parameters))]
        if kernel.name == "spin":
            return 1000 + 10 * int.from_bytes(args[1], "little")
        if helper := getattr(HelperKernels, kernel.name, None):
            helper(*args)
            return 1000
        return self.launch_by_formulas(kernel, enqueue, zip(parameters, args, strict=True))

    def launch_by_formulas(self, kernel, enqueue, arguments):
        # Left to itself, this driver makes groups of one.
        lws = enqueue.lws or (1,) * len(enqueue.global_size)
        kernel.runs[lws] += 1
        names = dict(zip(("local_x", "local_y", "local_z"), (*lws, 1, 1), strict=False))

        def says(name):
            return kernel.program.says(name, **names, items=prod(lws), run=kernel.runs[lws])

        is_ragged = any(total % side for total, side in zip(enqueue.global_size, lws, strict=True))
        is_too_large = prod(lws) > self.facts.max_work_group_size
        if is_ragged or is_too_large or says("required") not in (None, lws[0]) or says("refuse"):
            raise DriverError(StatusCode.INVALID_WORK_GROUP_SIZE)
        if says("lose_context"):
            self.has_context = False
            raise DriverError(StatusCode.OUT_OF_RESOURCES)
        memories = [(parameter, arg) for parameter, arg in arguments if isinstance(arg, Memory)]
        if says("crash") or (says("stray_read") and any(memory.is_fenced for _, memory in memories)):
            signal.raise_signal(signal.SIGKILL)
        for parameter, memory in memories:
            if "const" not in parameter:
                memory.data[0] = 2 if says("wrong") else 1
                if says("overrun"):
                    memory.data.obj[-1] = 0
        return float("inf") if says("hang") else says("time_ns")


def main():
    runner = FakeRunner(json.loads(sys.argv[1]), float(sys.argv[2]))
    messages, replies, decoder = sys.stdin.buffer, sys.stdout.buffer, msgspec.msgpack.Decoder(wire.Message)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while head := messages.read(wire.FRAME_HEAD.size):
        (length,) = wire.FRAME_HEAD.unpack(head)
        replies.write(wire.frame(runner.answer(decoder.decode(messages.read(length)))))
        replies.flush()


if __name__ == "__main__":
    main()
