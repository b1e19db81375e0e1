from streamclust.cli.terminal import escape_text, print_table
from tests.support.events import SPECIAL_CHARACTER_NAME


def test_escape_text_escapes_only_control_codes():
    assert escape_text(SPECIAL_CHARACTER_NAME) == SPECIAL_CHARACTER_NAME
    assert escape_text("a\u200db\u00a0c") == "a\u200db\u00a0c"
    assert escape_text("\x1b[2J\n\x9b\u202e\udcff") == r"\x1b[2J\n\x9b\u202e\udcff"


def test_table_aligns_wide_characters(capsys):
    print_table(["name", "n"], [["話者者", 1], ["[b]", 100]], right=["n"])
    assert capsys.readouterr().out.splitlines() == ["name      n", "話者者    1", "[b]     100"]
