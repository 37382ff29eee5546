"""What a run with `preset=` or `members=` keeps in order to resume: its plan, and each member once it is fitted."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch

from mlx.base.distributed import from_all, from_main, is_main_process
from mlx.base.errors import MlxError, require
from mlx.base.storage import remove, sha256
from mlx.calibration import HeldOut
from mlx.members import Job, Member
from mlx.members.neural.checkpoints import FILE_NAME, MEMBERS_FOLDER, Checkpoints
from mlx.members.neural.training import run_identity
from mlx.training.plan import Plan, Sizes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FittedMember:
    """A member with its raw held-out scores, the seconds that it took to fit, and those that it takes for one row."""

    member: Member
    held_out: HeldOut
    seconds: float
    seconds_a_row: float


class MemberCheckpoints:
    """The run's own checkpoint holds the plan. Each member has a folder for its loop's, and one for its result.

    Attributes:
        loaded: For each name of features, which of its architectures could be loaded.
        left_out: Once all members have had their turn, the reason for each that is not there. Until then None.
    """

    @classmethod
    def of(cls, plan: Plan, job: Job) -> Self | None:
        """Return None for a default plan, whose only checkpoint is its network's. Its other members take seconds."""
        return cls(job.checkpoint_folder, job, plan, plan.sizes) if job.checkpoint_folder and plan.sizes else None

    def __init__(self, folder: Path, job: Job, plan: Plan, sizes: Sizes) -> None:
        self.folder, self.identity = folder / MEMBERS_FOLDER, run_identity(job) | plan.identity()
        self.plan = {"sizes": asdict(sizes), "fold_of_row": torch.from_numpy(job.fold_of_row).short()}
        self.checkpoint = self._checkpoint(folder)
        stored = (self.checkpoint.read() if job.resume else None) or {}
        self.loaded: dict[str, int] = stored.get("loaded", {})
        self.left_out: dict[str, str] | None = stored.get("left_out")
        from_all(None)  # All have read it before it is written again.
        if not stored and is_main_process():
            remove(self.folder)
        self.write()

    def _checkpoint(self, folder: Path) -> Checkpoints:
        return Checkpoints(folder, self.identity, minutes=0, size=0)

    def write(self) -> None:
        self.checkpoint.write(self.plan | {"loaded": self.loaded, "left_out": self.left_out})

    def has(self, name: str) -> bool:
        """Whether the member's result is there and whole. One that is damaged is removed, to be fitted again."""
        return from_main(lambda: (self.folder / name / "fitted").exists() and self._is_whole(name))

    def _is_whole(self, name: str) -> bool:
        folder = self.folder / name / "fitted"
        if not (folder / FILE_NAME).exists():
            return False
        try:
            state = self._checkpoint(folder).read() or {}
            require(state.get("files", sums := _checksums(folder)) == sums, f"{folder / 'files'}: has changed")
        except MlxError as error:
            log.warning(f"{str(error).partition(';')[0]}; the {name} member is fitted again")
            remove(self.folder / name)
            return False
        return True

    def keep(self, name: str, fitted: FittedMember) -> None:
        if not is_main_process():
            return
        folder, member = self.folder / name / "fitted", fitted.member
        weights = member.state_dict()
        state: dict[str, Any] = {
            "state": member.save(folder / "files"),
            "weights": weights,
            "by_fold": {key: buffer for key, buffer in member.named_buffers(recurse=False) if key not in weights},
            "held_out": {key: torch.tensor(array) for key, array in fitted.held_out.arrays().items()},
            "times": [fitted.seconds, fitted.seconds_a_row],
            "files": _checksums(folder),
        }
        self._checkpoint(folder).write(state)
        remove(self.folder / name / FILE_NAME)

    def restore(self, name: str, member: Member, job: Job) -> FittedMember:
        folder = self.folder / name / "fitted"
        state = self._checkpoint(folder).read()
        assert state
        member = member.restore(state["state"], folder / "files", job.architecture, job.encoder)
        member.load_state_dict(state["weights"])
        for key, buffer in state["by_fold"].items():
            member.register_buffer(key, buffer, persistent=False)
        held_out = HeldOut.from_arrays(
            {key: tensor.numpy() for key, tensor in state["held_out"].items()}, job.train.truth.space
        )
        return FittedMember(member.to(job.device), held_out, *state["times"])


def _checksums(folder: Path) -> dict[str, str]:
    files = (file for file in (folder / "files").rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): sha256(file) for file in files}
