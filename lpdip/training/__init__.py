"""The pre-trained network, the patches that it learns from, and its training."""

from lpdip.training.loop import TrainingResult, train
from lpdip.training.model import Design

__all__ = ["Design", "TrainingResult", "train"]
