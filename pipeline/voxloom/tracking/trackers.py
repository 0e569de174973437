"""MLflow and Weights & Biases, behind the few calls that a sync needs."""

import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from voxloom.config.track import Track
from voxloom.util.errors import VoxloomError

Figures = dict[str, float]
Point = tuple[int, Figures]  # at a step
# Neither library reports on its own use, unless the user has asked for that.
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
QUIET |= {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
DESTINATIONS = {"mlflow": ("MLFLOW_TRACKING_URI",), "wandb": ("WANDB_BASE_URL", "WANDB_ENTITY")}
LONGEST_PARAMETER = 500


class Tracker(ABC):
    """`run` is the tracker's id of one training's record."""

    @classmethod
    def of(cls, track: Track, project: str, folder: Path) -> "Tracker":
        """`folder` is for any files that the tracker keeps."""
        if cure := track.how_to_install():
            raise VoxloomError(cure)
        for name, value in QUIET.items():
            os.environ.setdefault(name, value)
        return _MLflow(project, track.uri) if track.to == "mlflow" else _WandB(project, folder)

    @abstractmethod
    def create(self, name: str) -> str: ...

    @abstractmethod
    def settings(self, run: str, values: dict[str, Any]) -> None: ...

    @abstractmethod
    def curves(self, run: str, points: Sequence[Point]) -> None: ...

    @abstractmethod
    def scores(self, run: str, step: int, figures: Figures) -> None: ...

    @abstractmethod
    def audio(self, run: str, step: int, title: str, files: Sequence[Path]) -> None: ...

    @abstractmethod
    def table(self, run: str, title: str, rows: list[dict[str, str]]) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Mark the records that were written to as finished."""


class _MLflow(Tracker):
    def __init__(self, project: str, uri: str | None) -> None:
        import mlflow

        self._client, self._entities = mlflow.MlflowClient(uri), mlflow.entities
        known = self._client.get_experiment_by_name(project)
        self._project = known.experiment_id if known else self._client.create_experiment(project)
        self._running = set[str]()

    def create(self, name: str) -> str:
        return self._run(self._client.create_run(self._project, run_name=name).info.run_id)

    def _run(self, run: str) -> str:
        if run not in self._running:
            self._client.update_run(run, "RUNNING")
            self._running.add(run)
        return run

    def settings(self, run: str, values: dict[str, Any]) -> None:
        """A parameter cannot be changed, so a later value, as of `train.epochs`, is a tag."""
        known = self._client.get_run(run).data.params
        texts = {key: str(value)[:LONGEST_PARAMETER] for key, value in values.items()}
        new = [self._entities.Param(key, text) for key, text in texts.items() if key not in known]
        changed = (pair for pair in texts.items() if known.get(pair[0], pair[1]) != pair[1])
        tags = [self._entities.RunTag(f"latest.{key}", text) for key, text in changed]
        self._client.log_batch(self._run(run), params=new, tags=tags)

    def curves(self, run: str, points: Sequence[Point]) -> None:
        now = round(1000 * time.time())
        metrics = [
            self._entities.Metric(name, value, now, step)
            for step, figures in points
            for name, value in figures.items()
        ]
        self._client.log_batch(self._run(run), metrics)

    def scores(self, run: str, step: int, figures: Figures) -> None:
        self.curves(run, [(step, figures)])

    def audio(self, run: str, step: int, title: str, files: Sequence[Path]) -> None:
        for file in files:
            self._client.log_artifact(self._run(run), str(file), f"{title}/step-{step}")

    def table(self, run: str, title: str, rows: list[dict[str, str]]) -> None:
        table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
        self._client.log_dict(self._run(run), table, f"{title}.json")

    def close(self) -> None:
        while self._running:
            self._client.set_terminated(self._running.pop())


class _WandB(Tracker):
    def __init__(self, project: str, folder: Path) -> None:
        import wandb

        self._wandb, self._project, self._folder = wandb, project, folder
        self._open: dict[str, Any] = {}

    def create(self, name: str) -> str:
        self._run(run := secrets.token_hex(8), name)
        return run

    def _run(self, run: str, name: str | None = None) -> Any:
        if run not in self._open:
            # This process's machine, code and output are not the training's.
            nothing_else = {"x_disable_stats": True, "x_disable_meta": True, "disable_git": True}
            settings = self._wandb.Settings(**nothing_else, console="off", init_timeout=20)
            self._open[run] = self._wandb.init(
                project=self._project,
                dir=self._folder,
                id=run,
                name=name,
                resume="allow",
                reinit="create_new",
                save_code=False,
                settings=settings,
            )
            self._open[run].define_metric("*", step_metric="step")  # its own may never go back
        return self._open[run]

    def settings(self, run: str, values: dict[str, Any]) -> None:
        self._run(run).config.update(values, allow_val_change=True)

    def curves(self, run: str, points: Sequence[Point]) -> None:
        for step, figures in points:
            self._run(run).log({"step": step, **figures})

    def scores(self, run: str, step: int, figures: Figures) -> None:
        self._run(run).summary.update(figures)

    def audio(self, run: str, step: int, title: str, files: Sequence[Path]) -> None:
        clips = [self._wandb.Audio(str(file), caption=file.stem) for file in files]
        self._run(run).log({"step": step, title: clips})

    def table(self, run: str, title: str, rows: list[dict[str, str]]) -> None:
        cells = [list(row.values()) for row in rows]
        self._run(run).log({title: self._wandb.Table(list(rows[0]), cells)})

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()
