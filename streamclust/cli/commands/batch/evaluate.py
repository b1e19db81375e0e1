"""`streamclust evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli import options, recordings
from streamclust.cli.terminal import print_json, print_table
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings

app = options.create_app()


@app.command()
def evaluate(
    files: recordings.Files,
    reference: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="An RTTM file, or a directory of STEM.rttm. [default: beside each recording]"
        ),
    ] = None,
    collar: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, max=10, help="Unscored time on each side of a boundary.")
    ] = 0.25,
    skip_overlap: Annotated[bool, typer.Option("--skip-overlap", help="Exclude overlapping speech.")] = False,
    json: options.Json = False,
    no_voices: recordings.NoVoices = False,
    voices: recordings.VoicesFile = None,
    channel: recordings.Channels = None,
    track: options.Track = None,
    speakers: recordings.Speakers = None,
    voice_model: options.VoiceModel = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Measure diarization error against your own RTTM references.

    Figures are percent of the reference speech, after revisions and as labelled live.

    Example: streamclust evaluate meeting.wav --reference meeting.rttm
    """
    from streamclust.api.replay import get_stream_name, replay
    from streamclust.audio.files import check_file
    from streamclust.cli.commands.state.models import download_missing_models
    from streamclust.reports.evaluation import ErrorDurations, find_references, score_diarization, sum_errors
    from streamclust.reports.timeline import Timeline

    channels, tracks = recordings.parse_channels(channel), recordings.parse_track(track)
    speaker_range = recordings.parse_speaker_range(speakers)
    settings = load_settings(config, state_dir=state_dir, voice_model=voice_model)
    enrolled_voices = recordings.load_enrolled_voices(settings.state_dir, no_voices, voices)
    unnamed_voices = recordings.load_unnamed_voices(settings.state_dir, no_voices, voices)
    references = find_references([check_file(file) for file in files], reference)
    download_missing_models(settings.voice_model)

    def evaluate_file(path: Path) -> tuple[Timeline, list[ErrorDurations]]:
        events = replay(
            path,
            voices=enrolled_voices,
            rivals=unnamed_voices,
            channel=channels,
            track=tracks,
            voice_model=settings.voice_model,
            speakers=speaker_range,
        )
        timeline = recordings.read_timeline(events, None, progress_enabled=len(files) == 1)
        try:
            return timeline, [
                score_diarization(references[path], spans, timeline.seconds, collar=collar, skip_overlap=skip_overlap)
                for spans in (timeline.speakers(), timeline.live_speakers())
            ]
        except StreamclustError as error:
            raise StreamclustError(f"{path}: {error}") from None

    def summarize_errors(final: ErrorDurations, live: ErrorDurations) -> dict[str, float | None]:
        return {
            "speech": round(final.speech, 1),
            **final.to_percentages(),
            "live_error": live.to_percentages()["error"],
        }

    names, scores = [], []
    for path, (timeline, errors) in recordings.process_files(evaluate_file, files, settings.voice_model, parallel=True):
        recordings.report_damage(timeline)
        names.append(get_stream_name(path))
        scores.append(errors)
    rows = [{"recording": name, **summarize_errors(*errors)} for name, errors in zip(names, scores, strict=True)]
    total_row = summarize_errors(*map(sum_errors, zip(*scores, strict=True)))
    if json:
        print_json({"recordings": rows, "total": total_row})
        return
    if len(rows) > 1:
        rows.append({"recording": "total", **total_row})
    header = ("recording", "speech s", "error %", "missed", "false alarm", "confusion", "live error %")
    print_table(header, (["-" if cell is None else cell for cell in row.values()] for row in rows), right=header[1:])
