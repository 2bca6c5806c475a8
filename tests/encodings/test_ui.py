import pytest

from qinspect.model.request import Request
from tests.encodings.files import X, saved, text_of
from tests.tui.driver import LARGE, running


@pytest.mark.parametrize("is_alone", [True, False])
async def test_every_view_opens(is_alone, tmp_path):
    model, file = saved(tmp_path, text_of("1.0.0"))
    request = Request(file) if is_alone else Request(model, inputs=X, encodings=file)
    async with running(size=LARGE, request=request) as user:
        await user.wait()
        shown = ""
        for key in "1234567":
            await user.press(f"{key} down")
            shown += user.screen
        assert "dense.w" in shown and "qnn" in shown


async def test_a_repair_is_named_after_the_encodings(tmp_path):
    model, file = saved(tmp_path, text_of("tensorrt"))
    async with running(size=LARGE, request=Request(model, encodings=file)) as user:
        await user.wait()
        await user.press("ctrl+r")
        assert "parameters-fixed.bin" in user.screen


async def test_with_inputs_the_float_model_is_the_reference_of_a_search(tmp_path):
    model, file = saved(tmp_path, text_of("tensorrt"))
    async with running(size=LARGE, request=Request(model, inputs=X, encodings=file)) as user:
        await user.press("ctrl+r")
        assert "Search for repairs" in user.screen
