"""The one-time notice about the data that the daemon stores."""

from contextlib import suppress

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.core.voice import EXPIRY_DAYS
from streamclust.storage.retention import RetentionPolicy
from streamclust.storage.schema import NOTICE_NAME
from streamclust.storage.store import Store


def update_storage_notice(settings: Settings) -> list[str]:
    """Store the notice in the state directory and return its lines, or [] if it is unchanged."""
    days, remember_voices = _get_policy(settings)
    history = "no history"
    if days:
        history = f"what was heard and who spoke, for {days:g} days"
        history += " (history_days = 0: none)"
    unnamed = "no unnamed voiceprints"
    if remember_voices:
        unnamed = f"unnamed voiceprints, until {EXPIRY_DAYS} days unheard"
        unnamed += " (remember_voices = false: none)"
    lines = [
        f"streamclust never stores audio. For this user alone, it keeps in {settings.state_dir}:",
        f"- {history}",
        f"- {unnamed}",
        "- enrolled names and voiceprints, until `streamclust voices forget`",
    ]
    text = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
    path = settings.state_dir / NOTICE_NAME
    with suppress(OSError):
        if path.read_bytes() == text:
            return []
    with suppress(OSError, StreamclustError), atomic_write(path, private=True) as file:
        file.write(text)
    return lines


def _get_policy(settings: Settings) -> RetentionPolicy:
    with suppress(StreamclustError), Store(settings) as store:
        return store.retention.get_policy(recording=True)
    values = {name: value for name in RetentionPolicy._fields if (value := getattr(settings, name)) is not None}
    return RetentionPolicy(**values)
