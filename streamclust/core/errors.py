"""The exception whose message is shown to users."""


class StreamclustError(Exception):
    """Bad input or a missing part. The message is one line that names the cause and, where there is one, the fix."""
