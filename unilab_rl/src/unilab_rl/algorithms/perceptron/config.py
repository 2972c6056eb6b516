"""The keys of a perceptron."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from unilab_core import Config

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=64)]


class PerceptronCfg(Config):
    group: str | None = None
    """The observation group that the policy sees. None is `actor`; a student prefers `student`."""
    hidden: Widths = (128, 128)
    """The widths of the hidden layers."""
    history: int = Field(default=1, ge=1, le=256)
    """How many of the latest observations it sees."""
    recurrent: bool = False
    """Whether a GRU carries a memory through each episode."""
    memory_size: int = Field(default=64, ge=1, le=8192)
    """Units in that GRU."""
    sequence_steps: int = Field(default=24, ge=1, le=4096)
    """Steps through which that GRU's gradients flow."""

    @model_validator(mode="after")
    def _has_one_memory(self) -> Self:
        if self.recurrent and self.history > 1:
            raise ValueError("choose a history or a recurrent network; history=1 is none")
        return self

    @property
    def window(self) -> int:
        """Consecutive steps in one sample of a batch."""
        return self.sequence_steps if self.recurrent else 1
