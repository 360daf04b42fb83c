"""Training the pre-trained network."""

from lpdip.methods.pretrained.model import Design
from lpdip.training.loop import TrainingResult, train

__all__ = ["Design", "TrainingResult", "train"]
