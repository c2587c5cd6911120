"""The errors and the warning that this package raises on purpose."""


class GsureError(Exception):
    """A failure whose message names its cause in one line."""


class InputError(GsureError, ValueError):
    """An image, kernel, operator or setting that cannot be used."""


class PluginError(GsureError, ValueError):
    """A plugin that is unknown, ambiguous or broken."""


class DivergenceError(GsureError, RuntimeError):
    """A fit that diverged before it had an iterate worth returning."""


class RestorationWarning(UserWarning):
    """The result exists, but something about it should not be trusted."""


def require(condition: object, message: str) -> None:
    """Raise `InputError` with ``message`` unless ``condition`` holds."""
    if not condition:
        raise InputError(message)
