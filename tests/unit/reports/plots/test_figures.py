from xml.etree import ElementTree

import pytest
from PIL import Image

from streamclust.core.errors import StreamclustError
from streamclust.reports.plots.figures import check_plot, create_figure


@pytest.mark.parametrize(
    ("name", "parse_file"), [("a.png", lambda path: Image.open(path).verify()), ("a.svg", ElementTree.parse)]
)
def test_plot_checksum_detects_modification(tmp_path, name, parse_file):
    path = tmp_path / name
    with create_figure(path, 1, 1) as figure:
        figure.suptitle("title")
    parse_file(path)
    check_plot(path, replace=False)
    content = path.read_bytes()
    for modified in (content[:100] + b"?" + content[101:], content + b"\n", content[:4]):
        path.write_bytes(modified)
        with pytest.raises(StreamclustError, match="--replace"):
            check_plot(path, replace=False)
    check_plot(path, replace=True)
