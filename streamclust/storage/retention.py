"""The settings `history_days` and `remember_voices`, which a state directory stores once the user has set them."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from streamclust.core.settings import Settings
from streamclust.storage.database import Database


class RetentionPolicy(NamedTuple):
    """The segment retention in days, and whether unnamed voices are stored."""

    history_days: float = 30.0
    remember_voices: bool = True


class Retention:
    """Combines the settings that `get_settings` returns with the values that `database` stores.

    Only a command that records history may shorten the stored policy. Any other command could have been pointed at
    this state directory with a configuration that was written for another.
    """

    def __init__(self, database: Database, get_settings: Callable[[], Settings]) -> None:
        self._database, self._get_settings = database, get_settings

    def get_policy(self, *, recording: bool = False) -> RetentionPolicy:
        """Return the longer of each setting and its stored value, or if `recording` the setting where it is set."""
        return RetentionPolicy()._replace(**self._get_chosen_values(recording))  # type: ignore[arg-type]

    def save_policy(self, *, recording: bool = False) -> None:
        """Store the values of `get_policy` that are not defaults for lack of a choice."""
        chosen = self._get_chosen_values(recording)
        self._database.execute(
            "UPDATE retention SET (history_days, remember_voices) = (?1, ?2) "
            "WHERE (history_days, remember_voices) IS NOT (?1, ?2)",
            *map(chosen.get, RetentionPolicy._fields),
        )

    def resolve_settings(self) -> Settings:
        """Return the settings, with the stored values in place of those that are unset."""
        return replace(self._get_settings(), **self._get_chosen_values(recording=True))

    def get_history_cutoff(self) -> float:
        """Return the time, in seconds since 1970, before which a segment has expired."""
        days = self.get_policy().history_days
        return time.time() - days * 86400 if days else math.inf

    def _get_chosen_values(self, recording: bool) -> dict[str, float]:
        [(days, remember)] = self._database.execute("SELECT history_days, remember_voices FROM retention")
        stored_values, chosen = (days, None if remember is None else bool(remember)), {}
        for name, stored in zip(RetentionPolicy._fields, stored_values, strict=True):
            setting = getattr(self._get_settings(), name)
            if values := [value for value in (setting, stored) if value is not None]:
                chosen[name] = values[0] if recording else max(values)
        return chosen
