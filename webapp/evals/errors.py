"""What this package raises."""


class EvalError(ValueError):
    """Something that cannot be tried or stored as it is. The message is for whoever asked."""
