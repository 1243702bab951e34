"""The image networks under STARK. Each maps a normalised RGB crop to a feature map of stride 16."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d

from gearshift.stark.config import STRIDE_PX

IMAGENET_WEIGHTS = {
    "resnet50": "resnet50.a1_in1k",
    "resnet101": "resnet101.a1_in1k",
    "mobilenetv3": "mobilenetv3_large_100.ra_in1k",
}
THUMBNAIL_STRIDE_PX = 4
_THUMBNAIL_PER_CELL = STRIDE_PX // THUMBNAIL_STRIDE_PX
_THUMBNAIL_CHANNELS = 3 * _THUMBNAIL_PER_CELL**2


class ResNet(nn.Module):
    """A ResNet through `layer3`, with frozen batch norm."""

    channels = 1024

    def __init__(self, name: str) -> None:
        super().__init__()
        whole = timm.create_model(name, norm_layer=lambda channels, **_: FrozenBatchNorm2d(channels))
        self.body = nn.Sequential()
        for part in ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3"):
            self.body.add_module(part, getattr(whole, part))

    def forward(self, crop: Tensor) -> Tensor:
        return self.body(crop)


class MobileNet(nn.Module):
    """MobileNetV3 through its fifth stage.

    Each cell also holds its four feature vectors of stride 8 and a thumbnail of its pixels, which place an edge within
    the cell at almost no cost.
    """

    channels = 112 + 4 * 40 + _THUMBNAIL_CHANNELS
    early_channels = 80

    def __init__(self) -> None:
        super().__init__()
        whole: Any = timm.create_model("mobilenetv3_large_100")
        self.body = nn.ModuleDict({"conv_stem": whole.conv_stem, "bn1": whole.bn1, "blocks": whole.blocks[:5]})

    def forward(self, crop: Tensor) -> Tensor:
        return self.late(*self.early(crop))

    def early(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        """Run what is never trained. Return the first features of stride 16, and the finer ones folded into cells."""
        blocks: Any = self.body["blocks"]
        fine = blocks[:3](self.body["bn1"](self.body["conv_stem"](crop)))
        thumbnail = functional.avg_pool2d(crop, THUMBNAIL_STRIDE_PX)
        folded = functional.pixel_unshuffle(fine, 2), functional.pixel_unshuffle(thumbnail, _THUMBNAIL_PER_CELL)
        return blocks[3][0](fine), torch.cat(folded, dim=1)

    def late(self, coarse: Tensor, folded: Tensor) -> Tensor:
        """Finish what `early` began."""
        blocks: Any = self.body["blocks"]
        return torch.cat([blocks[4](blocks[3][1:](coarse)), folded], dim=1)


def thumbnail_of(features: Tensor) -> Tensor:
    """Return the crop at a quarter of its size, from `MobileNet`'s features."""
    return functional.pixel_shuffle(features[:, -_THUMBNAIL_CHANNELS:], _THUMBNAIL_PER_CELL)


def make_backbone(name: str) -> ResNet | MobileNet:
    """Return the named backbone with random weights."""
    if name not in IMAGENET_WEIGHTS:  # the name may come from a file, and timm would fetch one that is an address
        raise ValueError(f"there is no backbone {name!r}")
    return MobileNet() if name == "mobilenetv3" else ResNet(name)
