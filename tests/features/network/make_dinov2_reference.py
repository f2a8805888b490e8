"""Write `dinov2-reference.npy` with the upstream implementation. Requires `torch` and `transformers`."""

from pathlib import Path

import numpy as np
import torch
from skimage import data
from transformers import Dinov2Model

pixels = (data.astronaut()[:336, :448] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
with torch.no_grad():
    tokens = model(torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]).last_hidden_state[0, 1:]
np.save(Path(__file__).with_name("dinov2-reference.npy"), tokens.numpy()[::19])
