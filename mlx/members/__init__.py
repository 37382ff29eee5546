"""Members, each one way from inputs to scores, and the blend of them that a model holds."""

from mlx.members.base import Job, Member, Previous
from mlx.members.blend import Blend

__all__ = ["Blend", "Job", "Member", "Previous"]
