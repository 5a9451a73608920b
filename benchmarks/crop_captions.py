"""Provides a baseline that captions a crop of each region with a small vision-language model."""

import numpy as np
import torch
from PIL import Image

from densecap_d2.checkpoint.hub import load_pretrained
from densecap_d2.modeling.precision import frozen_dtype

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe this in a few words."
MOST_TOKENS = 12  # The same limit as the general model's.


class CropCaptioner:
    """Captions all crops in one batch by greedy search, without splitting a crop into tiles.

    It computes in bfloat16 on the same hardware as the general model does.
    """

    def __init__(self, device: str) -> None:
        dtype = frozen_dtype(torch.device(device), bfloat16=True)
        model = load_pretrained("AutoModelForImageTextToText", MODEL, "MODEL", dtype=dtype)
        self.model = model.eval().to(device)
        self.processor = load_pretrained("AutoProcessor", MODEL, "MODEL", do_image_splitting=False)
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        self.prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)

    def __call__(self, photo: Image.Image, boxes: np.ndarray) -> list[str]:
        crops = [[photo.crop(box)] for box in boxes.tolist()]
        inputs = self.processor(text=[self.prompt] * len(crops), images=crops, return_tensors="pt")
        inputs = inputs.to(self.model.device, self.model.dtype)
        tokens = self.model.generate(**inputs, max_new_tokens=MOST_TOKENS, do_sample=False)
        answers = tokens[:, inputs.input_ids.shape[1] :]
        return self.processor.batch_decode(answers, skip_special_tokens=True)
