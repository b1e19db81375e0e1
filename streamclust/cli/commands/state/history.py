"""`streamclust history`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli import options
from streamclust.cli.terminal import escape_text, print_note, select_format
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.events import CONDITIONS
from streamclust.reports.plots.figures import check_plot
from streamclust.reports.time_ranges import format_duration, parse_duration, parse_time_range

if TYPE_CHECKING:
    from streamclust.storage.store import Store

app = options.create_app()

_FORMATS = ("table", "json", "csv")
_MAX_LISTED_NAMES = 20
_SINCE_HELP = "Start: 2h, 14:30, yesterday, 'monday 9am', 2026-03-01."
_UNTIL_HELP = "End. A date without a time includes that whole day."

Stream = Annotated[str | None, typer.Option(metavar="NAME", help="Only this stream.")]


@app.callback(invoke_without_command=True, subcommand_metavar="[assign]")
def history(
    context: typer.Context,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_SINCE_HELP)] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help=_UNTIL_HELP)] = None,
    stream: Stream = None,
    speaker: Annotated[str | None, typer.Option(metavar="VOICE", help="Only this name or id, or `unknown`.")] = None,
    condition: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this condition, such as silence. May be repeated.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="[SET=]LABEL", help="Only this label of a label set. May be repeated."),
    ] = None,
    longer_than: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="Only continuous spans longer than this: 30s, 5m.")
    ] = None,
    totals: Annotated[
        bool, typer.Option("--totals", help="Only the time of each speaker, condition and label.")
    ] = False,
    by: Annotated[str | None, typer.Option(metavar="PERIOD", help="Totals and shares by `hour` or by `day`.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .png or .svg plot instead of the table.")
    ] = None,
    replace: options.Replace = False,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"What to print: {', '.join(_FORMATS)}. [default: table]")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON lines.")] = False,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Show who spoke and what was heard, as a daemon stored it.

    \b
    Examples:
      streamclust history --since yesterday --speaker "Guest One" --format csv
      streamclust history --condition silence --longer-than 30s
      streamclust history --label dog --by hour
      streamclust history --since 1w --totals --by day
    """
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise StreamclustError("put the options after `assign`: history assign --since T --until T NAME")
        return

    from streamclust.cli.commands.state.history_output import print_periods, print_records, print_tables
    from streamclust.core.voice import UNKNOWN
    from streamclust.reports.history import PERIODS, HistorySelection
    from streamclust.storage.store import Store

    should_print = plot is None or bool(totals or by or format or json)
    format = select_format(format, json, _FORMATS)
    start, end = parse_time_range(since, until, datetime.now(UTC))
    if by is not None and by.lower() not in PERIODS:
        raise StreamclustError(f"--by takes {' or '.join(PERIODS)}, not {by!r}")
    conditions, min_seconds = (
        _parse_conditions(condition or []),
        None if longer_than is None else parse_duration(longer_than),
    )
    if plot:
        check_plot(plot, replace)
    with Store(load_settings(config, state_dir=state_dir)) as store:
        if speaker is not None:
            speaker = UNKNOWN if speaker.lower() == UNKNOWN else store.resolve_id(speaker)
            if (voice := store.voices.get(speaker)) and voice.ignored:
                raise StreamclustError(
                    f"{store.voices.format_label(speaker)} is ignored, so its speech is under `unknown`"
                )
        if stream is not None and not store.history.has_stream(stream) and (streams := store.history.list_streams()):
            print_note(f"streamclust: the history has no stream {stream}; it has {_format_names(streams)}")
        labels = tuple(text.strip() for text in label or ())
        selection = HistorySelection(store.history, start, end, stream, speaker, conditions, min_seconds, labels)
        if plot:
            from streamclust.reports.plots.history import plot_history

            plot_history(plot, selection)
        if not should_print:
            return
        if format != "table":
            print_records(selection, format, totals, PERIODS[by.lower()] if by else None)
        elif not (print_periods(selection, by.lower()) if by else print_tables(selection, totals)):
            print_note(_describe_empty_result(store, speaker) + (_describe_stored_labels(store) if labels else ""))


@app.command()
def assign(
    voice: Annotated[str, typer.Argument(metavar="NAME", help="Who spoke: a name, an id, or `unknown`.")],
    since: Annotated[str, typer.Option(metavar="TIME", help=_SINCE_HELP)],
    until: Annotated[str, typer.Option(metavar="TIME", help=_UNTIL_HELP)],
    stream: Stream = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Correct who spoke in a time range of the history.

    Example: streamclust history assign --since 14:30 --until 14:35 "Guest One"
    """
    from streamclust import voices

    settings = load_settings(config, state_dir=state_dir)
    seconds = voices.assign(voice, since=since, until=until, stream=stream, state_dir=settings)
    print(escape_text(f"Gave {format_duration(seconds)} of speech to {voice}."))


def _describe_empty_result(store: "Store", speaker: str | None) -> str:
    from streamclust.voices import get_claimed_name

    if not store.history.get_time_range():
        return f"There is no history in {store.path.parent}; `streamclust run` records it."
    name = speaker and get_claimed_name(store, speaker)
    return "Nothing in the history matches." + (f" The speech of {speaker} is under {name}." if name else "")


def _describe_stored_labels(store: "Store") -> str:
    labels = sorted({"=".join(item) for part in store.history.sum_labelled_segments() for item in part.labels.items()})
    return (
        f" Its labels are {_format_names(labels)}."
        if labels
        else " It has no labels; `run --labels MODEL` records them."
    )


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + " and more" * (len(names) > _MAX_LISTED_NAMES)


def _parse_conditions(names: list[str]) -> tuple[str, ...]:
    conditions = tuple(part.strip().lower() for name in names for part in name.split(","))
    for condition in conditions:
        if condition not in CONDITIONS:
            raise StreamclustError(f"unknown --condition {condition!r}; the conditions are {', '.join(CONDITIONS)}")
    return conditions
