"""IdMapper ids, against a model of ACL that needs no device."""

import random
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest

from tuner.acl.id_mapping import Observation, find_groups, next_probe, placed_ids
from tuner.layer.logs import read_timings


@dataclass(frozen=True)
class Layer:
    id: str | None
    global_size: tuple
    own: tuple | None = None
    limit: int = 256


class Model:
    def __init__(self, layers, hints):
        self.layers, self.hints, self.captured, self.observations = layers, hints, {}, []

    def run(self, probe, layers=None):
        hints, rows = self.hints | probe, []
        for time_ns, layer in enumerate(layers or self.layers):
            lws = hints.get(layer.id, layer.own)
            if lws and (prod(lws) > layer.limit or np.greater(lws, layer.global_size).any()):
                lws = None
            number = len(self.captured) + 1
            record = SimpleNamespace(
                program="p",
                kernel="k",
                global_size=layer.global_size,
                local_size=lws,
                device=SimpleNamespace(id="d"),
            )
            captured = SimpleNamespace(name=f"{number:016x}", launch=record)
            name = self.captured.setdefault((layer.global_size, lws), captured).name
            rows.append((int(name, 16), 0, time_ns, time_ns, 1))
        # The library writes timings as launches end, which is in no order.
        self.observations.append(Observation(hints, read_timings(np.array(rows[::-1], "=u8").tobytes())))
        return find_groups(list(self.captured.values()), self.observations)

    def settle(self):
        groups = self.run({})
        while probe := next_probe(groups):
            assert len(self.observations) < 12
            groups = self.run(probe)
        return places(groups)


def places(groups):
    return {
        acl_id: sorted(place for group in own for place in group.timings["enqueued_ns"].tolist())
        for acl_id, own in placed_ids(groups).items()
    }


@pytest.mark.parametrize("seed", range(20))
def test_every_id_gets_exactly_its_own_launches(seed):
    draw = random.Random(seed).choice
    hints = {f"id{n}": draw([None, (1, 1, 1), (2, 1, 1), (8, 2, 2), (64, 8, 1)]) for n in range(30)}
    shapes = [(1, 2, 1), (1, 1, 7), (3, 1, 1), (1001, 1, 1), (56, 56, 32), (64, 14, 14)]
    layers = [Layer(draw([*hints, None, None]), draw(shapes), draw([None, (2, 1, 1)])) for _ in range(50)]
    expected = {acl_id: [at for at, each in enumerate(layers) if each.id == acl_id] for acl_id in hints}
    assert Model(layers, hints).settle() == {acl_id: own for acl_id, own in expected.items() if own}


def test_one_probe_places_many_layers_that_have_room_for_many_sizes():
    model = Model([Layer(f"id{n}", (64, 56, 56)) for n in range(60)], {f"id{n}": None for n in range(60)})
    assert (len(model.settle()), len(model.observations)) == (60, 2)


def test_no_run_is_spent_on_finding_the_id_of_a_single_work_item():
    layers = [Layer(f"id{n}", (64, 56, 56)) for n in range(60)] + [Layer("one", (1, 1, 1))]
    model = Model(layers, {layer.id: None for layer in layers})
    assert (len(model.settle().keys() - {"one"}), len(model.observations)) == (60, 2)


def test_layers_that_the_library_takes_for_one_launch_know_their_own_occurrences():
    a, b, other = Layer("a", (64, 1, 1)), Layer("b", (64, 1, 1)), Layer("c", (64, 1, 1))
    model = Model([a, other, b, b] * 2, {"a": None, "b": None, "c": (2, 1, 1)})
    model.run({})
    placed = placed_ids(model.run({"a": (4, 1, 1), "b": (8, 1, 1), "c": (16, 1, 1)}))
    assert [placed[name][0].occurrences.tolist() for name in "ab"] == [[0, 3], [1, 2, 4, 5]]
    assert placed["c"][0].occurrences is None


def test_an_id_is_not_placed_while_it_may_control_a_further_launch():
    model = Model([Layer("a", (64, 1, 1)), Layer("a", (2, 1, 1))], {"a": None})
    model.run({})
    assert places(model.run({"a": (8, 1, 1)})) == {}
    assert places(model.run({"a": (2, 1, 1)})) == {"a": [0, 1]}


def test_launches_that_change_their_order_place_nothing_of_their_shape():
    a, b, c, d = (Layer(name, (128 if name == "d" else 64, 1, 1)) for name in "abcd")
    model = Model([a, b, c, d], {"a": (1, 1, 1), "b": (2, 1, 1), "c": (4, 1, 1), "d": None})
    model.run({})
    probe = {"a": (8, 1, 1), "b": (16, 1, 1), "c": (32, 1, 1), "d": (2, 1, 1)}
    assert places(model.run(probe, [b, a, c, d])) == {"d": [3]}


def test_a_run_may_have_fewer_frames_than_the_first():
    frame = [Layer("a", (64, 1, 1)), Layer("b", (64, 1, 1))]
    model = Model(frame * 3, {"a": None, "b": None})
    model.run({})
    assert places(model.run({"a": (2, 1, 1), "b": (4, 1, 1)}, frame * 2)) == {"a": [0, 2], "b": [1, 3]}
