"""The networks that the benchmark and the tests run."""

import torch
from torch import nn
from torch.nn import functional

PRETRAINED = "timm/resnet18.a1_in1k"


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Module):
    """With the names that the pretrained weights have."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for number, width in enumerate((64, 128, 256, 512), start=1):
            first = Residual(width // 2, width, 2) if number > 1 else Residual(width, width, 1)
            self.add_module(f"layer{number}", nn.Sequential(first, Residual(width, width, 1)))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.pool(x).flatten(1))


def pretrained_resnet18():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download(PRETRAINED, "model.safetensors")))
    return model.eval()


def picture(size=224):
    """Smooth, with a photograph's range after normalisation, so that the classes spread out."""
    generator = torch.Generator().manual_seed(0)
    layers = (torch.randn(1, 3, side, side, generator=generator) for side in (4, 16, 64))
    return sum(functional.interpolate(each, size, mode="bicubic") for each in layers) / 2


class SegFormerHead(nn.Module):
    """Four scales, each projected and upsampled to the first, then joined, fused and classified."""

    def __init__(self, channels, width, classes):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(each, width) for each in channels)
        self.fuse = nn.Conv2d(len(channels) * width, width, 1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.dropout = nn.Dropout2d(0.1)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, *scales):
        maps = []
        for projection, x in zip(self.projections, scales, strict=True):
            tokens = projection(x.flatten(2).transpose(1, 2))
            image = tokens.transpose(1, 2).unflatten(2, x.shape[2:])
            maps.append(functional.interpolate(image, scales[0].shape[2:], mode="bilinear"))
        fused = self.norm(self.fuse(torch.cat(maps[::-1], 1))).relu()
        return self.classifier(self.dropout(fused))


def separable_block(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False),
        nn.BatchNorm2d(inputs),
        nn.ReLU6(),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU6(),
    )


def encoder_layer(width, heads):
    return nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)
