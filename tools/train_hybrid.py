"""Trains a tiny Qwen3.5 with an MTP head, in seconds, on stories that it makes up byte by byte.

Random weights cannot show how many drafts are accepted; these can. The checkpoint continues any
text from story(), and never stops. Its chat template passes the messages through as they are.
"""

import argparse
import copy
import random
from pathlib import Path

import tokenizers
import torch
import transformers
from torch.nn.functional import cross_entropy

from tools.drafters import MtpHead, save_with_mtp
from tools.recipes import TRAINED

STEPS = 150
BATCH = 6
LENGTH = 128
END = "<|end|>"

PEOPLE = {"Ada": "she", "Boris": "he", "Clara": "she", "Dmitri": "he", "Elena": "she"}
VERBS = ["found", "painted", "carried", "mended", "sold", "counted"]
COLOURS = ["red", "green", "yellow", "silver", "white"]
THINGS = ["boat", "lantern", "anchor", "basket", "ladder", "compass"]
PLACES = ["harbour", "market", "island", "bridge", "lighthouse"]


def story(sentences: int, seed: int) -> str:
    choose = random.Random(seed).choice

    def sentence() -> str:
        name, thing = choose(list(PEOPLE)), choose(THINGS)
        opening = f"{name} {choose(VERBS)} the {choose(COLOURS)} {thing}"
        return opening + choose(
            [f" near the {choose(PLACES)}. ", f", and then {PEOPLE[name]} {choose(VERBS)} it. "]
        )

    return "".join(sentence() for _ in range(sentences))


def byte_tokenizer() -> transformers.PreTrainedTokenizerFast:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: index for index, piece in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=END,
        chat_template="{% for message in messages %}{{ message.content }}{% endfor %}",
    )


def train(folder: Path) -> list[float]:
    """Returns the last losses, in nats: the model's, then its first and second draft's."""
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    text = torch.tensor(tokenizer.encode(story(3000, seed=0)))
    model = transformers.Qwen3_5ForCausalLM(
        transformers.AutoConfig.for_model(**copy.deepcopy(TRAINED.config))
    )
    head = MtpHead(model)
    parameters = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.012, total_steps=STEPS, pct_start=0.1, cycle_momentum=False
    )

    for _ in range(STEPS):
        ids = text[torch.randint(len(text) - LENGTH - 3, (BATCH, 1)) + torch.arange(LENGTH + 3)]
        ahead = [ids[:, offset : offset + LENGTH] for offset in range(4)]
        states = [model.model(ahead[0], use_cache=False).last_hidden_state]
        # The second pass teaches the head to go on from its own states.
        states.append(head(model, states[0], ahead[1]))
        states.append(head(model, states[1], ahead[2]))
        losses = torch.stack(
            [
                cross_entropy(model.lm_head(state).flatten(0, 1), wanted.flatten())
                for state, wanted in zip(states, ahead[1:], strict=True)
            ]
        )
        optimizer.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()

    save_with_mtp(model, head, folder)
    tokenizer.save_pretrained(folder)
    return losses.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    losses = train(parser.parse_args().folder)
    print("loss of the model and of two drafts:", ", ".join(f"{loss:.2f}" for loss in losses))


if __name__ == "__main__":
    main()
