"""One description for the authors' STARK networks and for the small starter."""

from dataclasses import dataclass, replace
from typing import Literal

STRIDE_PX = 16
"""Crop pixels per token, along each side."""

Depth = tuple[int, int]
"""The last encoder layer and the last decoder layer that run, counted from 0."""

FULL_DEPTH: Depth = (5, 5)
LAYERS = 6


@dataclass(frozen=True)
class StarkConfig:
    """The shape of a network and the way it is tracked with. The defaults are STARK-S."""

    backbone: Literal["resnet50", "resnet101", "mobilenetv3"] = "resnet50"
    width: int = 256
    heads: int = 8
    encoder_feedforward: int = 2048
    decoder_feedforward: int = 2048
    decoder_self_attention: bool = True
    tower_widths: tuple[int, ...] = (256, 128, 64, 32)

    template_factor: float = 2.0
    """A crop's side, in units of the square root of the box's area."""
    template_size_px: int = 128
    search_factor: float = 5.0
    search_size_px: int = 320
    padding_mask: bool = True
    """Whether tokens outside the image are masked, and left out of the position codes."""
    corner_offset_cells: float = 0.0
    """Where in its cell a heatmap value stands: 0 is the cell's top-left corner and 0.5 its centre."""

    correlation: bool = False
    """Whether the template knows its box, and search tokens are told their cosines with the template's."""
    second_template: bool = False
    presence: Literal["none", "decoder", "match"] = "none"
    """The head that says "the target is here": STARK-ST's, or one that also compares the box with the template."""
    size_smoothing: float = 0.0
    """In tracking, the share of the previous width and height that is kept."""

    @property
    def template_cells(self) -> int:
        """Tokens along one side of the template."""
        return self.template_size_px // STRIDE_PX

    @property
    def search_cells(self) -> int:
        """Tokens along one side of the search region."""
        return self.search_size_px // STRIDE_PX


STARK_S = StarkConfig()
STARK_ST50 = replace(STARK_S, second_template=True, presence="decoder")
STARK_ST101 = replace(STARK_ST50, backbone="resnet101")
STARTER = StarkConfig(
    backbone="mobilenetv3",
    width=64,
    heads=2,
    encoder_feedforward=128,
    decoder_feedforward=64,
    decoder_self_attention=False,
    tower_widths=(48, 32, 16),
    template_factor=1.65,
    template_size_px=80,
    search_factor=3.3,
    search_size_px=160,
    padding_mask=False,
    corner_offset_cells=0.5,
    correlation=True,
    presence="match",
    size_smoothing=0.5,
)

MODELS = {"starter": STARTER, "stark-s": STARK_S, "stark-st50": STARK_ST50, "stark-st101": STARK_ST101}
