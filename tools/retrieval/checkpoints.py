"""Writes a random embedder, reranker or decision model, with every file that it is run from."""

import argparse
import json
import random
import string
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tools.random_checkpoint import write_random_checkpoint
from tools.recipes import Config
from tools.retrieval.recipes import SMALL_MODELS, VOCABULARY

# Each is one token of the tokenizers below.
_WORDS = (
    "the a of and in on to is red sea boat wind sail rope mast deck tide wave port star map north "
    "south cloud rain salt fish gull rock light night day crew yes no query passage code option"
)
WORDS = _WORDS.split()
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_words(count: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def _word_piece() -> Tokenizer:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    characters = string.ascii_lowercase + string.digits + string.punctuation
    names = dict.fromkeys([*special, *WORDS, *characters, *(f"##{each}" for each in characters)])
    vocabulary = {name: index for index, name in enumerate(names)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def byte_pairs(special: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 10,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=special,
        show_progress=False,
    )
    # The prompts' own words too, so that they take about as many tokens as they really do.
    prompts = (
        "Judge whether Document meets requirements based Query Instruct provided Note that answer "
        "can only be Given web search retrieve relevant passages system user assistant"
    )
    tokenizer.train_from_iterator([f"{word} {word}" for word in WORDS + prompts.split()], trainer)
    return tokenizer


def _tokenizer_for(family: str) -> Tokenizer:
    if family == "bert":
        return _word_piece()
    if family == "mistral3":
        return byte_pairs(["<pad>", "<s>", "[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    tokenizer = byte_pairs(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def write_side_files(config: Config, folder: Path) -> None:
    """All but the network's config and weights."""
    family = config["model_type"]
    _tokenizer_for(family).save(str(folder / "tokenizer.json"))
    if family == "qwen3_5":
        codes = list(string.ascii_uppercase)
        decision = {
            "format_id": "d3-code-readout-v1",
            "prompt": "d3",
            "codes": codes,
            "temperature": 1.5,
            "attention_mode": "noncausal_full_attention",
            "pooling": "last",
            "max_length": None,
        }
        (folder / "decision_config.json").write_text(json.dumps(decision))
        width = config["text_config"]["hidden_size"]
        readout = torch.randn(len(codes), width, generator=torch.Generator().manual_seed(0))
        save_file({"weight": readout / width**0.5}, folder / "readout.safetensors")


def write_small_model(name: str, folder: Path) -> Path:
    write_random_checkpoint(SMALL_MODELS[name], folder)
    write_side_files(SMALL_MODELS[name].config, folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SMALL_MODELS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write_small_model(arguments.model, arguments.folder)


if __name__ == "__main__":
    main()
