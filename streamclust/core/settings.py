"""Settings: flags first, then `STREAMCLUST_*` variables, then a TOML file, then the defaults."""

import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs
from msgspec import Meta, Struct, field

from streamclust.core.errors import StreamclustError
from streamclust.core.text_files import read_text

SYSTEM_STATE_DIR = Path("/var/lib/streamclust")
_VOICE_MODEL_KEYWORDS = ("auto", "builtin", "pretrained")  # any other value is a path

Channel = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]
RawFormat = Literal["s16le", "s24le", "s32le", "f32le", "u8"]


def has_user_directory(variable: str) -> bool:
    """Return whether the user has a home, or an XDG variable that stands in for it. pathlib would raise without one."""
    return os.path.isdir(os.path.expanduser("~")) or os.environ.get(variable, "").startswith("/")  # noqa: PTH111, PTH112


def _get_default_state_dir() -> Path:
    return platformdirs.user_state_path("streamclust") if has_user_directory("XDG_STATE_HOME") else SYSTEM_STATE_DIR


def _get_default_endpoint() -> str:
    """Return a socket in the user's runtime directory, which is found even under cron, without XDG_RUNTIME_DIR."""
    user = os.getuid()
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{user}")
    if os.access(runtime, os.W_OK) and runtime.stat().st_uid == user:
        return f"ipc://{runtime}/streamclust/events"
    directory = Path(tempfile.gettempdir(), f"streamclust-{user}")
    if os.path.lexists(directory) and directory.lstat().st_uid != user:
        raise StreamclustError(f"{directory} belongs to another user; choose a socket with STREAMCLUST_ENDPOINT")
    return f"ipc://{directory}/events"


class MqttSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[mqtt]` table, or `STREAMCLUST_MQTT_*`."""

    host: Text = "localhost"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    username: str | None = None
    password: str | None = None
    tls: bool = False
    ca_file: Path | None = None
    prefix: Text = "streamclust"
    discovery_prefix: str = "homeassistant"


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting. docs/configuration.md says what each one does."""

    state_dir: Path = field(default_factory=_get_default_state_dir)
    endpoint: Text = field(default_factory=_get_default_endpoint)
    keys: Path | None = None
    group_access: bool = False
    labels: list[Path] = []
    voice_model: Text = "auto"
    sources: list[Text] = []
    channel: Channel | dict[str, Channel] | None = None
    track: Channel | Literal["all"] | None = None
    raw_rate: Annotated[int, Meta(ge=8000, le=192000)] | None = None
    raw_channels: Annotated[int, Meta(ge=1, le=64)] = 1
    raw_format: RawFormat = "s16le"
    history_days: Annotated[float, Meta(ge=0, le=36500)] | None = None
    remember_voices: bool | None = None
    mqtt: MqttSettings = field(default_factory=MqttSettings)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Read and check the settings. A flag that is None or empty is unset; a table's flags come as a dict.

    `config` defaults to `STREAMCLUST_CONFIG`, then to `config.toml` in the user's configuration directory.
    """
    values = _read_config_file(config)
    for variable, layer in _read_environment().items():
        _merge_layer(values, _validate_layer(layer, variable))
    for name, value in flags.items():
        _merge_layer(values, _validate_layer(_drop_unset({name: value}), f"--{name.replace('_', '-')}"))
    return Settings(**{**values, "mqtt": MqttSettings(**values.get("mqtt", {}))})


def get_voice_model_setting(voice_model: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """Return `voice_model`, or the setting of that name if it is None."""
    return load_settings().voice_model if voice_model is None else voice_model


def _read_config_file(config: Path | None) -> dict[str, Any]:
    explicit_path = config or os.environ.get("STREAMCLUST_CONFIG")
    if not explicit_path and not has_user_directory("XDG_CONFIG_HOME"):
        return {}
    path = Path(explicit_path) if explicit_path else platformdirs.user_config_path("streamclust") / "config.toml"
    if not explicit_path and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises in a home that may not be read)
        return {}
    try:
        table = msgspec.toml.decode(read_text(path, "a configuration"))
    except msgspec.DecodeError as error:
        raise StreamclustError(f"{path} is not valid TOML: {error}") from None
    return _validate_layer(table, str(path), directory=path.absolute().parent, strict=True)


def _read_environment() -> dict[str, dict[str, Any]]:
    """Return a table for each `STREAMCLUST_*` variable that is set. A list has one item on each line."""
    layers: dict[str, dict[str, Any]] = {}
    for name in Settings.__struct_fields__:
        if text := os.environ.get(variable := f"STREAMCLUST_{name.upper()}"):
            layers[variable] = {name: text.splitlines() if name in ("labels", "sources") else text}
    for name in MqttSettings.__struct_fields__:
        if text := os.environ.get(variable := f"STREAMCLUST_MQTT_{name.upper()}"):
            layers[variable] = {"mqtt": {name: text}}
    return layers


def _drop_unset(table: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _drop_unset(value) if isinstance(value, dict) else value
        for name, value in table.items()
        if value not in (None, [], ())
    }


def _validate_layer(
    table: dict[str, Any], origin: str, *, directory: Path = Path(), strict: bool = False
) -> dict[str, Any]:
    """Return `table` with converted values, and its relative paths resolved against `directory`."""

    def to_path(_: type, value: Any) -> Path:
        if not isinstance(value, str | Path):
            raise TypeError("Expected a path in quotes")
        return (directory / os.path.expanduser(value)).absolute()  # noqa: PTH111 (Path.expanduser raises without a home)

    try:
        # The placeholder avoids computing the default endpoint, which can raise, when another layer sets one.
        typed = msgspec.convert({"endpoint": "-", **table}, Settings, strict=strict, dec_hook=to_path)
    except msgspec.ValidationError as error:
        raise StreamclustError(f"{origin}: {_format_validation_error(error)}") from None
    values = {name: getattr(typed, name) for name in table}
    if typed.voice_model not in _VOICE_MODEL_KEYWORDS and directory != Path():
        values["voice_model"] = str(to_path(Path, typed.voice_model))
    if "mqtt" in table:
        values["mqtt"] = {name: getattr(typed.mqtt, name) for name in table["mqtt"]}
    return values


def _format_validation_error(error: msgspec.ValidationError) -> str:
    problem, _, key_path = str(error).partition(" - at `$.")
    key_path = key_path.rstrip("`")
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        known = (MqttSettings if key_path else Settings).__struct_fields__
        return f"unknown key `{f'{key_path}.' if key_path else ''}{unknown[1]}`; the keys are {', '.join(known)}"
    return f"bad value for `{key_path}`: {problem[0].lower()}{problem[1:]}"


def _merge_layer(values: dict[str, Any], layer: dict[str, Any]) -> None:
    values |= {**layer, "mqtt": values.get("mqtt", {}) | layer.get("mqtt", {})}
