"""Where a project's runs are sent, to be seen beside a team's others."""

from importlib.util import find_spec
from typing import Any, Literal, Self

from pydantic import model_validator

from voxloom.config.base import SettingError, Settings
from voxloom.util.remote import may_hold_a_secret


class Track(Settings):
    """An experiment tracker."""

    to: Literal["mlflow", "wandb"]
    """MLflow, or Weights & Biases."""
    project: str | None = None
    """MLflow's experiment, or W&B's project. The default is the name of the project's folder."""
    uri: str | None = None
    """MLflow's tracking URI, in place of `MLFLOW_TRACKING_URI`."""
    samples: bool = True
    """Also send some scored transcripts, and the audio that a voice makes."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"to": value.strip().lower()} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.uri and self.to != "mlflow":
            raise SettingError("uri", "is for MLflow. For W&B, set WANDB_BASE_URL.")
        if self.uri and may_hold_a_secret(self.uri):
            cure = "Put it in the variable MLFLOW_TRACKING_URI instead."
            raise SettingError("uri", f"may hold a secret, which would be stored. {cure}")
        return self

    def how_to_install(self) -> str | None:
        return (
            None if find_spec(self.to) else f"`track` needs {self.to}. Run: pip install {self.to}"
        )
