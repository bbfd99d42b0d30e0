"""Enrol objects and a face from five pictures each. Needs the `deep`, `sklearn` and `plot` extras,
and `pip install transformers`. The first run downloads a 90 MB model.

The pictures are random views of three photographs that scikit-learn and matplotlib ship.
"""
# needs: torch, transformers

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers import AutoModel

from openknn import Recognizer

network = AutoModel.from_pretrained("facebook/dinov2-small")
random = np.random.default_rng(0)
photos = {
    "temple": Image.fromarray(load_sample_image("china.jpg")).crop((0, 0, 427, 427)),
    "flower": Image.fromarray(load_sample_image("flower.jpg")).crop((100, 0, 527, 427)),
    "Grace Hopper": Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).crop((50, 0, 477, 427)),
}


@torch.inference_mode()
def embed(picture):
    pixels = (np.asarray(picture.resize((112, 112))) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return network(torch.tensor(pixels).float().permute(2, 0, 1)[None]).pooler_output


def view(name):
    left, top = random.integers(30, 110, 2)
    return photos[name].rotate(random.uniform(-15, 15)).crop((left, top, left + 290, top + 290))


model = Recognizer(encoder=embed)
for newcomers in ["temple", "flower"], ["Grace Hopper"]:
    for name in newcomers:
        model.enroll(name, [view(name) for _ in range(5)])
    print("Enrolled:", model.classes)
    for name in photos:
        print(f"  {name:14}", model.recognize(view(name)))
