"""Captures the program with one file after another, until each id's launches and their inputs are known."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from tuner.acl.hints import Hint
from tuner.acl.lent_file import TunerFile
from tuner.acl.probes import Rivals, choose_probe
from tuner.acl.replays import stored_inputs
from tuner.acl.rows import TRIAL_MARK, Rows, row_for
from tuner.acl.strands import Sighting, Strand, find_strands, placed_ids, shape_of
from tuner.inputs.capture.folder import open_for_adding, read_launches
from tuner.layer.session import RunResult, run_capturing
from tuner.optimizing.runs import UserProgram
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few

_MOST_PROBES = 40
"""Halving tells a thousand ids apart in ten. The rest are for ids that make the program fail."""
_RUNS_KEPT = 2
"""The least that the final check needs."""


class Placing:
    def __init__(
        self, program: UserProgram, file: TunerFile, rows: Rows, folder: Path, limit_bytes: int
    ) -> None:
        self._program, self._file, self._rows = program, file, rows
        self.folder, self._limit_bytes = folder, limit_bytes
        self._sightings: list[Sighting] = []
        self.strands: list[Strand] = []
        self.runs = 0
        self._fragile: set[str] = set()
        """The program fails if one of these is changed."""
        self._is_out_of_time = False
        self._first_sizes: bytes | None = None
        """The driver gets these in every run, so a trial value changes no result."""

    def begin(self) -> RunResult:
        """The run with the user's own values."""
        ending, left = self._capture({}), self._file.read()
        self._first_sizes = ending.sizes
        if not ending.status and TRIAL_MARK.encode() not in left:
            raise TunerError(
                f"the program wrote {self._file.path} anew. Have it load the file, with ACL's tuning off"
            )
        saved = {} if ending.status else Rows.parse(self._file.path, left).by_id
        if added := sorted(saved.keys() - self._rows.by_id.keys() - {TRIAL_MARK}):
            raise TunerError(
                f"the program tuned {counted(len(added), 'id')} that {self._file.path} lacks "
                f"({first_few(added, 2)}). Run it once by itself, so that the file lists them all"
            )
        return ending

    def probe(self, deadline: float) -> None:
        """A run that fails is traced to its id by halves."""
        blamed: list[str] = []
        tried: list[dict[str, Hint]] = []
        run_s = self._program.wall_s
        while len(tried) < _MOST_PROBES:
            spared = blamed[(len(blamed) + 1) // 2 :]
            probe = self._next_probe({*self._fragile, *spared})
            if not probe or probe in tried:
                if not blamed:
                    return
                blamed = spared
                continue
            if tried and time.monotonic() + (1 + _RUNS_KEPT) * run_s > deadline:
                self._is_out_of_time = True
                return
            tried.append(probe)
            if self._capture(probe).status:
                blamed = [acl_id for acl_id in blamed if acl_id in probe] or list(probe)
                if len(blamed) == 1:
                    self._fragile.add(blamed.pop())
            else:
                blamed = spared

    def why_unplaced(self, acl_id: str) -> str:
        if acl_id in self._fragile:
            return "the program failed with another size for it"
        if any(strand.is_open and acl_id in strand.suspects for strand in self.strands):
            cause = "the budget ran out (see --budget)" if self._is_out_of_time else "no run could show it"
            return f"its launches could not be told from others: {cause}"
        if any(strand.owner == acl_id for strand in self.strands):
            return "the program does not make its launches in the same order in every run"
        return "no launch followed its value"

    def _capture(self, probe: Mapping[str, Hint]) -> RunResult:
        rows, program, folder = self._rows, self._program, self.folder
        changes = {acl_id: row_for(acl_id, hint, rows.by_id[acl_id].wbsm) for acl_id, hint in probe.items()}
        self._file.replace(rows.for_trial(changes))
        with open_for_adding(folder) as scratch:
            where = folder, scratch, self._limit_bytes
            ending = run_capturing(
                program.command,
                program.machine.environment,
                *where,
                program.start,
                every_shape=True,
                digests=not probe,
                logs_sizes=not probe,
                first_sizes=self._first_sizes,
            )
        self.runs += 1
        if not ending.status:
            self._sightings.append(Sighting(rows.hints | dict(probe), ending.timings))
            self.strands = find_strands(read_launches(folder), self._sightings)
        return ending

    def _next_probe(self, spared: set[str]) -> dict[str, Hint]:
        """Only the values that differ from the user's."""
        questions = [
            Rivals(each.global_size, [acl_id for acl_id in each.ids if acl_id not in spared], each.taken)
            for each in self._questions()
        ]
        probe = choose_probe(questions, {strand.owner for strand in self.strands if strand.owner})
        return {acl_id: hint for acl_id, hint in probe.items() if hint != self._rows.by_id[acl_id].lws}

    def _questions(self) -> Iterator[Rivals]:
        for strand in self.strands:
            if strand.is_open:
                yield Rivals(
                    strand.first.launch.global_size, strand.suspects, [strand.hint] * strand.is_steady
                )
        # Of layers that share a size, a run stores only the first few. The others need a size of their own.
        crowded_out = defaultdict(list)
        for acl_id, strands in placed_ids(self.strands).items():
            for strand in strands:
                if not stored_inputs(strand) and strand.launches[-1].skip_reasons == ["more-scalars"]:
                    crowded_out[shape_of(strand.first), strand.first.launch.global_size].append(acl_id)
        for (shape, global_size), ids in crowded_out.items():
            yield Rivals(
                global_size, ids, [each.hint for each in self.strands if shape_of(each.first) == shape]
            )
