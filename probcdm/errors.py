"""What probcdm raises and warns of."""


class DataError(ValueError):
    """Input that cannot be used. The message names the place and the remedy."""


class DataWarning(UserWarning):
    """Input that was usable after a stated decision, such as dropping a repeated answer."""


class ConvergenceWarning(UserWarning):
    """An engine stopped before it met its stopping rule."""
