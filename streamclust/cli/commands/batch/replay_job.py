"""One `replay` command: send each file's events to every requested output."""

from collections.abc import Callable
from pathlib import Path

from streamclust.api.archive import Archive
from streamclust.api.replay import Replay, assign_stream_names
from streamclust.audio.files import STANDARD_INPUT, check_file
from streamclust.cli.commands.batch.replay_output import ReplayPrinter
from streamclust.cli.commands.batch.replay_publisher import ReplayPublisher
from streamclust.cli.commands.state.models import download_missing_models
from streamclust.cli.recordings import process_files, read_timeline, report_damage
from streamclust.cli.terminal import print_note
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.events import AnyEvent, encode
from streamclust.formats.output_directory import OutputDirectory
from streamclust.formats.saved_events import is_event_file
from streamclust.reports.plots.figures import check_plot
from streamclust.reports.plots.recording import plot_recording
from streamclust.reports.plots.spectrogram import Spectrogram
from streamclust.reports.time_ranges import format_duration
from streamclust.reports.timeline import Timeline


class ReplayJob:
    """Validates the inputs and outputs on construction. `stream` renames the only file's stream."""

    def __init__(
        self,
        open_replay: Callable[..., Replay],
        files: list[Path],
        printer: ReplayPrinter,
        *,
        stream: str | None,
        out: Path | None,
        plot: Path | None,
        replace: bool,
        publisher: ReplayPublisher | None,
        archive: Archive | None,
    ) -> None:
        self._event_files = {path for path in files if is_event_file(check_file(path))}
        if archive and self._event_files:
            raise StreamclustError(f"--store takes a recording, and {files[0]} holds saved events")
        self._open_replay = open_replay
        # Saved events already have stream names.
        self._streams = {
            path: name if stream is None and path not in self._event_files else stream
            for path, name in assign_stream_names(files).items()
        }
        if plot:
            check_plot(plot, replace)
            if self._event_files:
                raise StreamclustError(f"--plot needs audio, and {files[0]} holds only events")
        self._output_directory = OutputDirectory(out, self._streams, printer.format, replace=replace) if out else None
        self._plot, self._replace = plot, replace
        self._publisher = publisher
        self._archive = archive
        self._printer = printer
        reads_stdin = STANDARD_INPUT in map(str, files)
        self._parallel = len(self._streams) > 1 and not (publisher or printer.paced or reads_stdin)

    def run(self, voice_model: str) -> None:
        """Replay every file. `voice_model` must be the model that `open_replay` uses."""
        if not self._event_files.issuperset(self._streams):
            download_missing_models(voice_model)
        results = process_files(self._replay_file, list(self._streams), voice_model, parallel=self._parallel)
        try:
            for path, (name, timeline, buffered_lines) in results:
                for line in buffered_lines:
                    self._printer.print_event(line)
                self._printer.print_timeline(path, name, timeline)
                report_damage(timeline)
                if self._publisher and self._publisher.stopped:
                    break
        finally:
            self._printer.finish()

    def _replay_file(self, path: Path) -> tuple[str, Timeline, list[bytes]]:
        """Return the stream name, the timeline and, in a parallel worker, the JSON lines to print in file order."""
        replay = self._open_replay(path, stream=self._streams[path])
        spectrogram = Spectrogram()

        def feed_audio(samples: Floats) -> None:
            if self._plot:
                spectrogram.feed(samples)
            if self._archive:
                self._archive.hash_audio(samples)

        if self._plot or self._archive:
            replay.on_audio = feed_audio
        if self._publisher:
            self._publisher.attach(replay)
        buffered_lines: list[bytes] = []

        def dispatch_event(event: AnyEvent) -> None:
            if self._archive:
                self._archive.check_event(event)
            if self._publisher:
                self._publisher.publish(event)
            if self._printer.prints_events:
                (buffered_lines.append if self._parallel else self._printer.print_event)(encode(event))

        timeline = read_timeline(
            replay, dispatch_event, progress_enabled=not self._parallel and not self._printer.prints_events
        )
        if self._archive:
            self._archive.save(replay, timeline)
            streams, days = ", ".join(timeline.streams), self._archive.days
            print_note(
                f"Stored {format_duration(timeline.seconds)} in the history of {streams}, for {days:g} days from now."
            )
        elif path not in self._event_files:  # Stored ids and a daemon's ids are referenced outside the file.
            timeline.renumber()
        if self._output_directory:
            self._output_directory.write(path, replay.stream, timeline)
        if self._plot:
            check_plot(self._plot, self._replace)
            plot_recording(self._plot, replay.stream, timeline, spectrogram)
        return replay.stream, timeline, buffered_lines
