import io
from datetime import datetime

import pytest
from rich.cells import cell_len
from rich.console import Console

from streamclust.cli.view.display import show_events
from streamclust.cli.view.screen import Screen
from streamclust.events import Label, Merge, RevisedSegment, Revision
from streamclust.messaging.client.recovery import Notice
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory


def make_conversation(script):
    return [
        script.create_segment(0, 3, "voice-1", SPECIAL_CHARACTER_NAME),
        script.create_segment(3, 5, None, condition="music"),
        script.create_segment(5, 9, "voice-2"),
        script.create_condition("telephone", 9),
        script.create_speaker("voice-1", SPECIAL_CHARACTER_NAME, 9),
        script.create_status(at=11, level=-35),
    ]


def render_lines(items, width=80, height=24):
    screen = Screen()
    for item in items:
        screen.add(item)
    console = Console(file=io.StringIO(), width=width, height=height, color_system=None)
    console.print(screen)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def test_stream_renders_without_color():
    assert render_lines(make_conversation(EventFactory("kitchen"))) == [
        "kitchen                                  [||||||||||          ]  -35 dB     0:11",
        f" now     telephone 90%   A {SPECIAL_CHARACTER_NAME} 80%",
        " heard   ===~~====--",
        " voice   AAA  BBBBAA",
        "         |0:00          |0:15          |0:30          |0:45          |1:00",
        f" talk    A {SPECIAL_CHARACTER_NAME} 0:05  {'|' * 30}",
        f"         B voice-2            0:04  {'|' * 24}",
        "",
        ". silence  = speech  - telephone  + speech+music  ~ music  # noise  ? unknown",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"segments": [RevisedSegment(2, "voice-1", SPECIAL_CHARACTER_NAME)], "merged": []},
        {"segments": [], "merged": [Merge("voice-2", "voice-1", SPECIAL_CHARACTER_NAME)]},
    ],
)
def test_revision_repaints_timeline(change):
    script = EventFactory()
    lines = render_lines([*make_conversation(script), script.assign_sequence(Revision(**change))])
    assert " voice   AAA  AAAAAA" in lines
    assert "voice-2" not in "".join(lines)


def test_withdrawn_name_is_removed():
    script = EventFactory()
    events = [script.create_segment(0, 3, "voice-1", "Guest"), script.create_speaker("voice-1", "Guest", 3)]
    withdrawn = script.assign_sequence(Revision(segments=[RevisedSegment(0, "voice-2", None)], merged=[]))
    assert "Guest" in "".join(render_lines(events))
    assert "Guest" not in "".join(render_lines([*events, withdrawn]))


def test_active_labels_are_shown(capsys):
    script = EventFactory()
    dog = script.assign_sequence(
        Label(start=1, set="pets", label="dog\x1b", labels={"pets": "dog\x1b", "door": "bell"})
    )
    quiet = script.assign_sequence(Label(start=2, set="pets", label=None, labels={"door": "bell"}))
    assert r" labels  pets: dog\x1b   door: bell" in render_lines([dog])
    assert " labels  pets: -   door: bell" in render_lines([dog, quiet])
    assert " labels  pets: -   door: -" in render_lines(
        [dog, script.create_status(source="lost"), script.create_status()]
    )
    assert r"dog\x1b bell" in render_lines([dog], height=5)[0]
    show_events([dog, quiet])
    assert capsys.readouterr().out == " 0:01.0  main  label      pets: dog\\x1b\n 0:02.0  main  label      pets: -\n"


def test_timeline_scrolls():
    script = EventFactory()
    lines = render_lines([script.create_segment(0, 100, "voice-1"), script.create_segment(100, 110, "voice-2")])
    assert f" voice   {'A' * 61}{'B' * 10}" in lines


def test_errors_replace_current_labels():
    script = EventFactory()
    events = make_conversation(script)
    lost = script.create_status(source="lost", detail="unplugged\x1b[2J", dropped=1.5, storage="disk full")
    assert render_lines([*events, lost])[1:3] == [
        r" now     source lost: unplugged\x1b[2J",
        " warning 1.5 s of audio dropped; not storing: disk full",
    ]
    gone = [*events, Notice("gone", "the daemon is gone")]
    assert (render_lines(gone)[1], render_lines(gone)[-1]) == (" now     no daemon", "the daemon is gone")
    assert render_lines([*gone, Notice("back", "")]) == render_lines(events)


@pytest.mark.parametrize("streams", [1, 2, 3, 4, 22, 100])
@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (30, 6)])
def test_output_fits_terminal(streams, width, height):
    scripts = [EventFactory(f"{'室' * (number % 30)}{number}") for number in range(streams)]
    events = [s.create_segment(n, n + 1, f"voice-{n}", f"{n}{'語' * n}") for s in scripts for n in range(40)]
    lines = render_lines([*events, scripts[-1].create_status(source="lost")], width, height)
    assert len(lines) < height
    assert max(map(cell_len, lines)) <= width
    assert width < 80 or "source lost" in "".join(lines)


def test_pipe_gets_one_line_per_change(capsys):
    script = EventFactory("door\x1b")
    show_events(
        [
            *make_conversation(script),
            script.create_speaker(None, start=12, speaking=False),
            script.assign_sequence(
                Revision(segments=[RevisedSegment(0, "voice-2", None)], merged=[Merge("voice-3", "voice-2")])
            ),
            script.create_status(source="lost", detail="unplugged"),
            script.create_status(source="lost", detail="unplugged"),
            Notice("lost", "3 events are lost"),
            script.create_end("stopped"),
        ]
    )
    output = capsys.readouterr()
    assert output.err == "3 events are lost\n"
    assert output.out.splitlines() == [
        r" 0:09.0  door\x1b  condition  telephone (90%)",
        rf" 0:09.0  door\x1b  speaker    {SPECIAL_CHARACTER_NAME} (80%)",
        r" 0:12.0  door\x1b  speaker    -",
        r" 0:12.0  door\x1b  revision   voice-3 was voice-2",
        r" 0:12.0  door\x1b  revision   1 earlier segment given to voice-2",
        r" 0:12.0  door\x1b  source     lost: unplugged",
        r" 0:12.0  door\x1b  end        stopped",
    ]


def test_pause_is_not_shown_as_lost_source(capsys):
    script, until = EventFactory(), datetime(2026, 3, 1, 15, 30).astimezone()
    pause = {"source": "lost", "detail": "paused", "paused": True}
    events = [
        *make_conversation(script),
        script.create_status(**pause),
        script.create_status(**pause, paused_until=until),
    ]
    show_events(iter(events))
    for output in ("\n".join(render_lines(events)), capsys.readouterr().out):
        assert "paused until 2026-03-01 15:30:00" in output
        assert "lost" not in output
