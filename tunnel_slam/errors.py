"""The package's errors. Each message is one line that names the cause."""


class TunnelSlamError(Exception):
    """Base of every error that the user can fix."""


class InputError(TunnelSlamError):
    """A file, topic or array cannot be used."""


class SettingsError(TunnelSlamError):
    """A setting is unknown or out of range."""


class OutputError(TunnelSlamError):
    """A result cannot be written, or would replace an earlier one."""
