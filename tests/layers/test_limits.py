import pytest

from qinspect.errors import FileError
from qinspect.formats import read

CONVOLUTION = """\
version = 1
[[inputs]]
name = "x"
shape = ["?", 1, 4, 4]
[[layers]]
kind = "convolution"
name = "y"
weights = { values = [[[[1.0, 2.0], [3.0, 4.0]]]] }
"""


@pytest.mark.parametrize("window", ["padding = {0}\nstrides = {0}", "padding = 'same_upper'\ndilations = {0}"])
def test_padding_is_limited_even_if_the_output_is_small(tmp_path, window):
    path = tmp_path / "m.toml"
    path.write_text(CONVOLUTION + window.format(100))
    assert read(path).outputs[0].shape[-1].exact <= 4
    path.write_text(CONVOLUTION + window.format(30000))
    with pytest.raises(FileError, match=r"layers\[0\].padding.*over the limit"):
        read(path)
