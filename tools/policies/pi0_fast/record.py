"""Records LeRobot's pi0-FAST for tests/policies. Run it as a module, where LeRobot is installed."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.pi0_fast import modeling_pi0_fast
from lerobot.processor import tokenizer_processor
from safetensors.torch import load_file
from transformers import PreTrainedTokenizerFast

from tools.policies.cases import Case
from tools.policies.common import make_record, write_records
from tools.policies.lerobot_calls import lerobot_batch, load_processors, shrink_paligemma
from tools.policies.pi0_fast import checkpoints

# Of the deviation of the action tokens' logits. Rounding may overturn a narrower lead, and then no
# two implementations agree.
LEAST_LEAD = 0.08


def patch_lerobot(folder: Path, patches: ExitStack) -> Any:
    """Gives it our sizes and tokenizers, and returns the one for text."""
    text = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>", bos_token="<bos>"
    )
    actions = SimpleNamespace(
        bpe_tokenizer=PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "action_tokenizer/bpe_tokenizer/tokenizer.json")
        ),
        **json.loads((folder / "action_tokenizer/processor_config.json").read_text()),
    )
    for module in (modeling_pi0_fast, tokenizer_processor):
        patches.enter_context(
            patch.multiple(
                module,
                AutoTokenizer=Mock(from_pretrained=Mock(return_value=text)),
                AutoProcessor=Mock(from_pretrained=Mock(return_value=actions)),
            )
        )
    shrink_paligemma(modeling_pi0_fast, checkpoints.VOCABULARY, patches)
    return text


def load_reference(folder: Path, precision: str) -> tuple[Any, Any, Any]:
    """The policy and its two processors."""
    config = PreTrainedConfig.from_pretrained(folder)
    config.dtype = precision
    with ExitStack() as patches:
        before, after = load_processors(config, folder, patch_lerobot(folder, patches))
        policy = modeling_pi0_fast.PI0FastPolicy.from_pretrained(folder, config=config)
    # Its loader only warns of what is missing, and goes on with random weights.
    wanted = {name for name in policy.state_dict() if "embed_tokens" not in name}
    if differing := wanted ^ set(load_file(folder / "model.safetensors")):
        raise ValueError(f"LeRobot's tensors differ from ours in {sorted(differing)}")
    return policy.eval(), before, after


def run_reference(case: Case, policy: Any, before: Any, after: Any) -> tuple[Any, list[int], float]:
    """The actions, their tokens, and the narrowest lead of any token."""
    rows: list[torch.Tensor] = []
    head = policy.model.paligemma_with_expert.paligemma.lm_head
    (observation,) = case.observations()
    with head.register_forward_hook(lambda _, __, logits: rows.append(logits[0, -1].float())):
        actions = after(policy.predict_action_chunk(before(lerobot_batch(observation))))[0]
    best = torch.stack(rows).topk(checkpoints.ACTION_TOKENS)
    leads = (best.values[:, 0] - best.values[:, 1]) / best.values.std(dim=1)
    return actions.numpy(), best.indices[:, 0].tolist(), float(leads.min())


def main() -> None:
    records = {}
    for name, case in checkpoints.CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = checkpoints.write_pi0_fast(case.checkpoint, Path(scratch))
            exact, tokens, lead = run_reference(case, *load_reference(folder, "float32"))
            if lead < LEAST_LEAD:
                raise ValueError(f"a token of {name} leads by only {lead}; take another call")
            rounded, _, _ = run_reference(case, *load_reference(folder, "bfloat16"))
        records[name] = make_record(exact, rounded) | {"tokens": tokens}
    write_records("pi0_fast", records)


if __name__ == "__main__":
    main()
