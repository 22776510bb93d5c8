"""Label a folder of photos from a labelled catalogue, then use the model as any PyTorch module.

python examples/label_photos.py CATALOGUE PHOTOS [BACKBONE]
"""

import sys
from pathlib import Path

import torch
from PIL import Image

from pda_cli import api

catalogue, photos = Path(sys.argv[1]), Path(sys.argv[2])
backbone = sys.argv[3] if len(sys.argv) > 3 else None

run = api.train("sieve", catalogue, photos, unlabelled=True, backbone=backbone, tune="head")
labels = api.predict(run, photos)
print(labels.predicted.value_counts(normalize=True).to_string())

print(f"{labels.unknown.sum()} seem to be of no source class")

doubtful = labels.nsmallest(1, "confidence").iloc[0]
model = api.load_model(run)
with torch.no_grad(), Image.open(doubtful.path) as image:
    probabilities = model(model.preprocess(image)[None])[0].softmax(0)
print(f"Least certain: {doubtful.path} is {model.classes[probabilities.argmax()]} ({probabilities.max():.2f})")
