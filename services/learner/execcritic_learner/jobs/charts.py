"""A job's metrics for TensorBoard, and its curve as a picture."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tensorboardX import SummaryWriter

from execcritic_learner.jobs.folder import JobFolder


class Charts:
    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._board = SummaryWriter(str(folder.path / "tensorboard"), purge_step=folder.last_step + 1)

    def add(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if isinstance(value, int | float) and name != "step":
                self._board.add_scalar(name, value, row["step"])
        self._board.flush()

    def close(self) -> None:
        self._board.close()
        rows = self._folder.rows()
        curves = sorted({name for row in rows for name in row if name.startswith("reward_")})
        figure = Figure((7, 3.5), dpi=130, layout="constrained")
        axes = figure.subplots()
        for name in curves or ["loss"]:
            points = [row for row in rows if name in row]
            label = f"{name.removeprefix('reward_')} agent"
            axes.plot([row["step"] for row in points], [row[name] for row in points], ".-", label=label)
        axes.set(xlabel="step", ylabel="mean reward" if curves else "loss")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if curves:
            axes.legend()
        figure.savefig(self._folder.path / ("reward.png" if curves else "loss.png"))
