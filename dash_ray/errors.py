"""Failures that the commands show as a few lines, without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class TrainingError(UserError):
    """These settings cannot be trained (divergence, no memory), so a retry would not help."""


class Diverged(TrainingError):
    """Every worker notices this at the same step, so their group can go on to the next job."""
