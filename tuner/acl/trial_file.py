"""A private file with trial values, which the program gets whenever it opens its tuner file."""

from pathlib import Path

from tuner.acl.tuner_file import TunerFile
from tuner.layer.build import REDIRECT_NAME
from tuner.layer.session import REDIRECT_FROM, REDIRECT_TO
from tuner.optimizing.runs import UserProgram
from tuner.support.files import write_private


class TrialFile:
    """No other program sees it, so no ending can leave its values in the user's file."""

    def __init__(self, program: UserProgram, tuner_file: TunerFile, scratch: Path) -> None:
        self.stands_for, self._path = tuner_file.path, scratch.absolute() / "trial.csv"
        self.contents = b""
        """What each later run loads."""
        machine = program.machine
        settings = {REDIRECT_FROM: str(tuner_file.real_path), REDIRECT_TO: str(self._path)}
        machine.environment = machine.preloading({**machine.environment, **settings}, REDIRECT_NAME)
        # ACL saves the file as it ends, also in a run that then has to be made again.
        program.prepare = lambda: write_private(self._path, self.contents)

    def read(self) -> bytes:
        """As the latest run left it."""
        return self._path.read_bytes()
