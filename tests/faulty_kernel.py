"""A network with one arctangent, and a stand-in for a device on which that kernel is wrong."""

import onnx
import torch
from torch import nn

from burstport.export import export

PICTURES = torch.rand(4, 1, 3, 24, 24, generator=torch.Generator().manual_seed(0))


class Bend(nn.Module):
    def forward(self, x):
        return torch.atan(x)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1))
        self.bend, self.tail = Bend(), nn.Conv2d(32, 3, 3, padding=1)

    def forward(self, x, gain):
        return (self.tail(self.bend(self.head(x))) * gain).sigmoid()


def export_with_arctangent(folder, target, precision="fp32"):
    calls = [(picture, torch.ones(1)) for picture in PICTURES]
    return export(Network(), calls[0], folder, target, precision, calibration=calls if precision == "int8" else None)


def swap_kernel(path, kernel):
    """Make the real runtime call another kernel in the arctangent's place."""
    if path.suffix == ".pte":
        path.write_bytes(path.read_bytes().replace(b"aten::atan", f"aten::{kernel.lower()}".encode()))
        return
    model = onnx.load(path)
    for node in model.graph.node:
        node.op_type = kernel if node.op_type == "Atan" else node.op_type
    onnx.save(model, path)


def plant_fault(monkeypatch, driver):
    """Spoil every artifact that a class of device is sent."""
    send = driver.send

    def send_spoiled(self, job, request):
        swap_kernel(job / request.artifact, "Sinh")
        send(self, job, request)

    monkeypatch.setattr(driver, "send", send_spoiled)
