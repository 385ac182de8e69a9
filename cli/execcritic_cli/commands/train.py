"""`execcritic train`."""

import asyncio
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from execcritic.errors import InputError
from execcritic.inputs.tasks import read_tasks
from execcritic.settings import BudgetSettings, Settings
from execcritic.v1.services_pb2 import TrainingJob
from execcritic_cli.commands import options as o

PAPER_STEPS = {"test": 200, "repair": 100, "both": 300}

app = typer.Typer(help="Train an agent's model.", no_args_is_help=True)

Model = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A model on the Hub, a model's folder, or an earlier --out."),
]
Out = Annotated[
    Path, typer.Option(metavar="FOLDER", help="For checkpoints and metrics. Give it again to resume.")
]
Role = Annotated[
    Literal["test", "repair", "both"], typer.Option(case_sensitive=False, help="Whose rollouts.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Stop at this step.")]
Rate = Annotated[float | None, typer.Option(metavar="X", help="The default is 1e-6.")]
Ranks = Annotated[int | None, typer.Option(metavar="N", help="Processes, one for each GPU.")]


@app.command()
def sft(
    context: typer.Context,
    out: Out,
    sources: Annotated[list[Path] | None, typer.Argument(metavar="[SOURCE]...", show_default=False)] = None,
    recorded: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="SOURCE...", help="Rollout logs, or files of chats."),
    ] = None,
    model: Model = None,
    role: Role = "test",
    steps: Steps = None,
    learning_rate: Rate = None,
    ranks: Ranks = None,
    config: o.Config = None,
) -> None:
    """Fine-tune on conversations that went well."""
    if not (given := [*(recorded or ()), *(sources or ())]):
        raise InputError("give --from with rollout logs or files of chats.")
    settings = o.settings_of(context)
    _offline(_job(TrainingJob.METHOD_SFT, settings, role, out, given), settings)


@app.command()
def grpo(
    context: typer.Context,
    out: Out,
    role: Role,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TASKS]", help="The tasks for live rollouts.", show_default=False),
    ] = None,
    recorded: Annotated[
        list[Path] | None, typer.Option("--from", metavar="LOG...", help="Train offline, on these logs.")
    ] = None,
    model: Model = None,
    model_url: o.ModelUrl = None,
    actions: o.Actions = None,
    ids: o.Ids = "",
    candidates: o.Candidates = None,
    reward: o.Reward = None,
    steps: Steps = None,
    learning_rate: Rate = None,
    ranks: Ranks = None,
    workers: o.Workers = None,
    sandbox: o.Sandbox = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Reinforce what earns more than the rest of its group, live or from rollout logs."""
    from execcritic_cli.commands.train_jobs import run_live, run_there

    settings = o.settings_of(context)
    if recorded:
        _offline(_job(TrainingJob.METHOD_GRPO, settings, role, out, [*recorded, *(files or ())]), settings)
        return
    if cluster and not settings.learner.address:
        raise InputError("--cluster needs that cluster's learner too. Set EXECCRITIC_LEARNER__ADDRESS.")
    if len(files or ()) != 1 or not files:
        raise InputError("give one file of tasks for live rollouts, or --from with rollout logs.")
    job = _job(
        TrainingJob.METHOD_GRPO, settings, role, out, [], steps=settings.train.steps or PAPER_STEPS[role]
    )
    run = run_there if settings.learner.address else run_live
    asyncio.run(run(job, read_tasks(files[0], o.id_set(ids)), candidates, settings))


def _offline(job: TrainingJob, settings: Settings) -> None:
    from execcritic_cli.commands.train_jobs import run_here, run_there

    asyncio.run(run_there(job, (), None, settings) if settings.learner.address else run_here(job))


def _job(
    method: TrainingJob.Method.ValueType,
    settings: Settings,
    role: str,
    out: Path,
    sources: list[Path],
    **train: Any,
) -> TrainingJob:
    if not settings.model:
        raise InputError("give --model: a model on the Hub, a model's folder, or an earlier job's folder.")
    if Path(settings.model).resolve() == out.resolve():
        raise InputError("--model and --out are the same folder. To resume, give the job's first --model.")
    if settings.learner.address and not all(path.is_absolute() for path in (out, *sources)):
        raise InputError("--out and --from are paths on the learner. Give them whole, such as /data/job.")
    limits = settings.model_dump(include={"budget", "prices"}) if settings.budget != BudgetSettings() else {}
    return TrainingJob(
        method=method,
        role=role,
        model=_anchored(Path(settings.model)),
        out=str(out.resolve()),
        sources=map(_anchored, sources),
        train=json.dumps(settings.train.model_dump() | train | limits),
        rewards=settings.rewards.model_dump_json(),
    )


def _anchored(path: Path) -> str:
    """What is not on disk may be a name on the Hub."""
    return str(path.resolve() if path.exists() else path)
