"""Saves small random classifiers and images in a folder, and prints transformers' probabilities for each pair."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from PIL import Image

folder = Path(sys.argv[1])
torch.manual_seed(0)
random = np.random.default_rng(0)
images = {}
for height, width in [(50, 131), (97, 64), (20, 23), (32, 32)]:
    name = f"{height}x{width}.png"
    images[name] = Image.fromarray(random.integers(0, 256, (height, width, 3), dtype=np.uint8))
    images[name].save(folder / name)


def resnet(block, width):
    sizes = [width << stage for stage in range(4)]
    config = tf.ResNetConfig(embedding_size=4, hidden_sizes=sizes, depths=[1, 2, 1, 1], layer_type=block, num_labels=5)
    return tf.ResNetForImageClassification(config)


def vit(**options):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    return tf.ViTForImageClassification(tf.ViTConfig(patch_size=8, initializer_range=0.2, **sizes, **options))


scales = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
cases = {
    "basic": (resnet("basic", 4), tf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, **scales)),
    "bottleneck": (
        resnet("bottleneck", 16),
        tf.ConvNextImageProcessorPil(size={"shortest_edge": 40}, crop_pct=0.9, resample=2),
    ),
    "vit": (vit(image_size=32, num_labels=5), tf.ViTImageProcessorPil(size={"height": 32, "width": 32}, **scales)),
    "cropped": (
        vit(image_size=24, hidden_act="gelu_new"),
        tf.ViTImageProcessorPil(size={"height": 31, "width": 33}, do_center_crop=True, crop_size=24),
    ),
    "oblong": (
        vit(image_size=[16, 24], qkv_bias=False),
        tf.ViTImageProcessorPil(size={"height": 16, "width": 24}, resample=3, do_normalize=False),
    ),
}
answers = {}
with torch.no_grad():
    for name, (model, processor) in cases.items():
        for tensor in model.state_dict().values():
            if tensor.ndim == 1:  # so that no norm or bias is left at a value that hides it
                tensor += 0.2 * torch.rand_like(tensor)
        model.eval().save_pretrained(folder / name)
        processor.save_pretrained(folder / name)
        logits = model(**processor(list(images.values()), return_tensors="pt")).logits
        answers[name] = dict(zip(images, logits.softmax(1).tolist()))
json.dump(answers, sys.stdout)
