"""Networks as a user would write them, without any import of osr_bench."""

import torch
from torch import nn


class LeNet(nn.Module):
    def __init__(self, channels=3, class_count=10, log_softmax=False):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4)
        self.hidden, self.out, self.log_softmax = nn.Linear(144, 12), nn.Linear(12, class_count), log_softmax

    def forward(self, images):
        logits = self.out(self.hidden(self.norm(self.conv(images)).view(len(images), -1)).relu())
        return logits.log_softmax(dim=1) if self.log_softmax else logits


class CalibratedLeNet(LeNet):
    def __init__(self):
        super().__init__(class_count=4)
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, images):
        return super().forward(images) / self.temperature
