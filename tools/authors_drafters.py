"""Drives the block drafters' own code, with the interface of tools/drafters.py.

DFlash's is the package `dflash`. DSpark's is the folder `deepspec` of deepseek-ai/DeepSpec, which
has no package and must be on PYTHONPATH.
"""

import importlib
from typing import Any

import torch
from torch import Tensor, nn

from tools.drafters import Model, text_model

MODULES = {
    "DFlashDraftModel": "dflash.model",
    "Qwen3DSparkModel": "deepspec.modeling.dspark.qwen3.modeling",
}


class AuthorsDrafter(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        (name,) = config.architectures
        self.is_dspark = name == "Qwen3DSparkModel"
        if self.is_dspark:
            config.update({"num_anchors": 1, "enable_confidence_head": False})
        elif "causal" in config.dflash_config:
            # SGLang's spelling, which the authors do not read.
            config.is_causal = config.dflash_config["causal"]
        self.model = getattr(importlib.import_module(MODULES[name]), name)(config)
        if self.is_dspark:
            # Frozen copies of the target's, which MiniCPM5's checkpoint leaves out.
            del self.model.embed_tokens, self.model.lm_head

    def draft_logits(self, target: Model, ids: Tensor, drafts: Tensor) -> Tensor:
        text = text_model(target)
        states = text(ids[:, :-1], use_cache=False, output_hidden_states=True).hidden_states
        package = "deepspec.modeling.dspark.common" if self.is_dspark else "dflash.model"
        context = importlib.import_module(package).extract_context_feature(
            states, self.model.target_layer_ids
        )
        masks = [self.model.mask_token_id] * (len(drafts) - self.is_dspark)
        block = text.embed_tokens(torch.tensor([[int(ids[0, -1]), *masks]]))
        inputs = {
            "position_ids": torch.arange(context.shape[1] + block.shape[1])[None],
            "noise_embedding": block,
        }
        logits: Tensor
        if self.is_dspark:
            hidden = self.model._forward_backbone(target_hidden_states=context, **inputs)
            logits = self.model.markov_head.apply_step_logits(
                target.lm_head(hidden[0]),
                token_ids=torch.cat([ids[0, -1:], drafts[:-1]]),
                hidden_states=None,
            )
        else:
            hidden = self.model(target_hidden=context, **inputs)
            logits = self.model.compute_logits(hidden[0, 1:], target.lm_head)
        return logits
