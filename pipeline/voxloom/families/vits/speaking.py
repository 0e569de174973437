"""One request to a VITS model, as its samples."""

import numpy as np
import torch
from torch import Tensor

from voxloom.audio.samples import Samples
from voxloom.families.synthesizer import Request
from voxloom.families.vits.family import VitsDecode
from voxloom.families.vits.model import Vits
from voxloom.training.task import tensor_for


def request_tensors(model: Vits, request: Request) -> list[Tensor]:
    return [tensor_for(model, np.array(values)) for values in (request.tokens, request.key)]


@torch.no_grad()
def spoken(model: Vits, request: Request, speaker: int, settings: VitsDecode) -> Samples:
    tokens_u, key = request_tensors(model, request)
    controls = settings.speed, settings.noise, settings.duration_noise
    return model.speak(tokens_u, speaker, key, *controls).float().cpu().numpy()
