"""Small tokenizers with the pipelines of published ones, trained on seeded text."""

import functools
import json
import random

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN3_5 = (
    CONTRACTIONS
    + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|"
    + SPACES
)
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
MINICPM5 = QWEN2.replace(r"|\p{N}|", r"|\p{N}+|")
UPPER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BY_CASE = (
    rf"{UPPER}*{LOWER}+{CONTRACTIONS}?|{UPPER}+{LOWER}*{CONTRACTIONS}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)

FRAGMENTS = [
    *["the", "The", "quick", "HTTPServer", "don't", "I'LL", "we'Ve", "'ſ", "straße", "İstanbul"],
    *["नमस्ते", "हिन्दी", "क़", "สวัสดี", "ภาษาไทย", "น้ำ", "你好", "世界", "日本語", "مرحبا", "Привет"],
    *["한국어", "\u1112\u1161\u11ab", "\uac00\u11a7", "café", "cafe\u0301", "\u212b", "\u0338"],
    *["\u0301\u0323", "\u0345\u07fd\u0334", "\U00011935\U00011930", "\U0002ebf0", "\u1c89"],
    *["🦜", "👩\u200d👩\u200d👧", "🇸🇪", "❤\ufe0f", "\U0001fae9", "\U00010d40", "\U00011de0"],
    *["0", "12", "2024", "1234567", "3.14", "²", "½", "٣", "Ⅳ"],
    *[" ", " ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\x0b", "\x0c"],
    *["\x85", "\xa0", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff", "\x1c", "▁"],
    *["\0", "\x04", "\x7f", ".", ",", "!?", "...", "://", "_", "{}", "<", "|>", "<0x41>", "\\"],
    *["a" * 40, "ab" * 25, "=" * 70],
]


def random_text(rng, pieces, extra=()):
    return "".join(rng.choices([*FRAGMENTS, *extra], k=pieces))


def _byte_level(*steps, normalizer=None, **options):
    return normalizer, pre.Sequence([*steps]), options


def _split(regex, behavior="isolated", invert=False):
    return pre.Split(Regex(regex), behavior, invert=invert)


BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
VISIBLE_SPACES = normalizers.Replace(" ", "▁")
PIECES = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}

# The normaliser, the pre-tokenizer and the model's options.
BYTE_LEVEL = {
    "qwen2": _byte_level(_split(QWEN2), BYTES, normalizer=normalizers.NFC()),
    "qwen3_5": _byte_level(_split(QWEN3_5), BYTES, normalizer=normalizers.NFC()),
    "llama3": _byte_level(_split(LLAMA3), BYTES, ignore_merges=True),
    "minicpm5": _byte_level(_split(r"\p{N}{1,3}"), _split(MINICPM5), BYTES),
    "by_case": _byte_level(_split(BY_CASE, "removed", invert=True), BYTES),
    "digits": _byte_level(pre.Digits(True), pre.ByteLevel(add_prefix_space=False)),
    "prefix_space": _byte_level(pre.Digits(False), pre.ByteLevel(add_prefix_space=True)),
    "behaviors": _byte_level(
        _split(r"\s", "merged_with_next"),
        _split(r"\p{P}", "contiguous"),
        _split(r"\p{L}", "merged_with_previous", invert=True),
        _split("1", "removed"),
        BYTES,
    ),
}
SENTENCEPIECE = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), VISIBLE_SPACES]), None, PIECES),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), PIECES),
    "gemma": (VISIBLE_SPACES, pre.Split(" ", "merged_with_previous"), PIECES),
    "unknown": (None, pre.Metaspace(), {"unk_token": "<unk>"}),
    "fused_unknown": (None, pre.Metaspace(), {"unk_token": "<unk>", "fuse_unk": True}),
}
PIPELINES = BYTE_LEVEL | SENTENCEPIECE


@functools.cache
def _trained_json(name):
    normalizer, pre_tokenizer, options = PIPELINES[name]
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    if name in BYTE_LEVEL:
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps)
        alphabet = {"limit_alphabet": 90, "special_tokens": ["<unk>"]}
    rng = random.Random(0)
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **alphabet)
    tokenizer.train_from_iterator([random_text(rng, 12) for _ in range(1000)], trainer)

    description = json.loads(tokenizer.to_str())
    model = description["model"]
    if options.get("byte_fallback"):
        for byte in range(256):
            model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    if options.get("ignore_merges"):
        del model["merges"][300:]  # Leaves words that only the vocabulary knows.
    return json.dumps(description)


def trained(name):
    return Tokenizer.from_str(_trained_json(name))
