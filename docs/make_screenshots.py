"""Write the screenshots in images/, of the default sample: python docs/make_screenshots.py"""

import asyncio
import re
from pathlib import Path

from qinspect.model.request import Request
from qinspect.tui.app import QinspectApp
from qinspect_samples import default_sample

IMAGES = Path(__file__).parent / "images"
SHOTS = {"overview": ((144, 42), []), "tensor": ((172, 52), ["enter", "escape"])}
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, monospace"


def offline(svg: str) -> str:
    """With the reader's own fonts, a little larger so that block characters touch."""
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", FONTS).replace("font-size: 20px", "font-size: 21px")


async def shoot(size: tuple[int, int], keys: list[str]) -> str:
    sample = default_sample()
    app = QinspectApp(Request(f"sample:{sample.name}"))
    async with app.run_test(size=size) as pilot:
        while app.main.shown is None or app.main.busy:
            await pilot.pause(0.2)
        await pilot.press(*keys)
        await pilot.pause()
        return offline(app.export_screenshot(simplify=True))


if __name__ == "__main__":
    for name, shot in SHOTS.items():
        (IMAGES / f"{name}.svg").write_text(asyncio.run(shoot(*shot)), encoding="utf-8")
