"""The tokenizer against the `tokenizers` library."""

import json
import random
import re
import sys
import unicodedata

import pytest
from tokenizers import (
    AddedToken,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tests.text.driver import DriverError
from tests.text.pipelines import PIPELINES, random_text, trained

ADDED = [
    AddedToken("<|im_end|>", special=True),
    AddedToken("<|im_end|>!", special=True),
    AddedToken("<think>", normalized=False),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("word", single_word=True),
    AddedToken("re\u0301 do", normalized=True),
]


def load(driver, tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return driver("load", folder=str(folder))


def load_changed(driver, folder, change, name="qwen2"):
    description = json.loads(trained(name).to_str())
    change(description)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    driver("load", folder=str(folder))
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_same_ids(driver, tokenizer, texts):
    for text in texts:
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        # A plain comparison would have pytest diff lists of any length.
        if driver("encode", text=text)["ids"] != expected:
            pytest.fail(f"other ids for {text[:300]!a}")


def fuzz_texts(count, extra=()):
    rng = random.Random(1)
    return ["", *(random_text(rng, rng.randint(1, 30), extra) for _ in range(count))]


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_match_the_library(driver, tmp_path, name):
    tokenizer = trained(name)
    tokenizer.add_tokens(ADDED)
    assert load(driver, tokenizer, tmp_path)["size"] == tokenizer.get_vocab_size()
    extra = [token.content for token in ADDED] * 2 + ["ré do", "<|im_"]
    assert_same_ids(driver, tokenizer, fuzz_texts(500, extra))


@pytest.mark.parametrize(
    "settings",
    [{}, {"lowercase": False}, {"strip_accents": False, "handle_chinese_chars": False}],
)
def test_word_pieces_match_the_library(driver, tmp_path, settings):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**settings)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=600, special_tokens=["[UNK]", "[SEP]"], show_progress=False
    )
    tokenizer.train_from_iterator(fuzz_texts(100), trainer)
    load(driver, tokenizer, tmp_path)
    texts = fuzz_texts(300, ["[SEP]", "ÅNGSTRÖM", "—", "$"])
    # The system's utf8proc may not know the lower case of this letter, which is from Unicode 16.
    assert_same_ids(driver, tokenizer, [text.replace("\u1c89", "") for text in texts])


def test_real_tokenizer(driver, real_model):
    """Its vocabulary lacks some bytes, which the library drops."""
    driver("load", folder=str(real_model))
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    texts = fuzz_texts(1000, ["<|im_start|>", "<|endoftext|>"])
    assert_same_ids(driver, tokenizer, [*texts, "".join(map(chr, range(0x300)))])


@pytest.mark.parametrize("name", ["qwen3_5", "by_case", "digits"])
def test_characters_are_classified_as_the_library_does(driver, tmp_path, name):
    """Every cut between a character and the probe after it prevents a merge, and so shows."""

    def merge_with_probes(description):
        model = description["model"]
        model["vocab"] = {text: id for text, id in model["vocab"].items() if len(text) == 1}
        pairs = [(probe, byte) for probe in "a!" for byte in model["vocab"]]
        model["merges"] = pairs + [(byte, "A") for byte in model["vocab"]]
        for left, right in model["merges"]:
            model["vocab"].setdefault(left + right, len(model["vocab"]))

    tokenizer = load_changed(driver, tmp_path, merge_with_probes, name)
    # All but the inside of the large blocks of ideographs, syllables and private characters.
    blocks = [(0, 0x3410), (0x9FF0, 0xAC40), (0xF900, 0x14000), (0x16100, 0x17000)]
    blocks += [(0x18C00, 0x18E00), (0x1AF00, 0x1FC00), (0x2EBE0, 0x2EC00), (0x31340, 0x31360)]
    characters = [chr(code) for block in blocks for code in range(*block)]
    texts = ["".join(f"a{c}A!{c}\n" for c in characters[start::500]) for start in range(500)]
    assert_same_ids(driver, tokenizer, texts)


def test_normalisation_matches_the_library(driver, tmp_path):
    tokenizer = trained("qwen3_5")
    load(driver, tokenizer, tmp_path)
    everything = [chr(code) for code in range(sys.maxunicode // 4)]
    marks = [f"x\u0345{c}\u0334" for c in everything if unicodedata.combining(c)]
    composed = [c for c in everything if unicodedata.decomposition(c)[:1] not in ("", "<")]
    jamo = [f"\uac00{chr(code)}\u1100{chr(code)}" for code in range(0x1100, 0x1200)]
    texts = marks + composed + [unicodedata.normalize("NFD", c) for c in composed] + jamo
    assert_same_ids(driver, tokenizer, [" ".join(texts[start::200]) for start in range(200)])


@pytest.mark.parametrize("name", ["qwen3_5", "llama2"])
@pytest.mark.parametrize("unit", ["a", " ", " \n", "7", "\u0301\u0323", "你", "=", "<|im_end"])
def test_long_runs(driver, tmp_path, name, unit):
    tokenizer = trained(name)
    tokenizer.add_tokens(ADDED)
    load(driver, tokenizer, tmp_path)
    assert_same_ids(driver, tokenizer, [unit * (100_000 // len(unit.encode())) + "x"])


def test_a_run_of_spaces_past_the_default_match_limit(driver, tmp_path):
    load(driver, trained("qwen3_5"), tmp_path)
    text = " " * 11_000_000 + "x"
    ids = driver("encode", text=text)["ids"]
    step = 1_000_000  # A request to the driver holds at most two million values.
    parts = (driver("decode", ids=ids[at : at + step])["text"] for at in range(0, len(ids), step))
    assert "".join(parts).count(" ") == 11_000_000


def test_merges_in_any_order(driver, tmp_path):
    """Converted vocabularies have merges whose results take part in earlier ones."""
    tokenizer = load_changed(
        driver, tmp_path, lambda whole: random.Random(2).shuffle(whole["model"]["merges"]), "llama2"
    )
    assert_same_ids(driver, tokenizer, fuzz_texts(300))


def test_merges_spelled_as_strings(driver, tmp_path):
    def respell(description):
        description["model"]["merges"] = list(map(" ".join, description["model"]["merges"]))

    assert_same_ids(driver, load_changed(driver, tmp_path, respell), fuzz_texts(100))


@pytest.mark.parametrize("name", ["qwen3_5", "gemma"])
def test_decoding_restores_the_text(driver, tmp_path, name):
    tokenizer = trained(name)
    load(driver, tokenizer, tmp_path)
    for text in fuzz_texts(100):
        ids = tokenizer.encode(text).ids
        assert driver("decode", ids=ids)["text"] == tokenizer.decode(ids)


@pytest.mark.parametrize("name", ["qwen3_5", "digits", "gemma"])
def test_bytes_that_are_not_utf8_survive(driver, tmp_path, name):
    load(driver, trained(name), tmp_path)
    rng = random.Random(3)
    alphabet = b"a \0\x80\x90\xa0\xbf\xc0\xc3\xe0\xe4\xed\xf0\xf4\xff"
    for _ in range(300):
        raw = bytes(rng.choices(alphabet, k=rng.randint(1, 12)))
        ids = driver("encode_bytes", bytes=list(raw))["ids"]
        assert driver("decode", ids=ids)["text"] == raw.decode(errors="replace")


def test_added_tokens_of_the_config_count_too(driver, tmp_path):
    tokenizer = trained("qwen3_5")
    extra = tokenizer.get_vocab_size() + 3
    config = {"added_tokens_decoder": {extra: {"content": "<|audio_pad|>", "special": True}}}
    (tmp_path / "tokenizer_config.json").write_text("\ufeff" + json.dumps(config))
    assert load(driver, tokenizer, tmp_path)["size"] == extra + 1
    assert driver("encode", text="<|audio_pad|>")["ids"] == [extra]
    assert driver("decode", ids=[extra - 1, extra, extra + 1, -1])["text"] == "<|audio_pad|>"


def test_a_completion_opens_as_the_post_processor_says(driver, tmp_path):
    tokenizer = trained("llama3")
    tokenizer.add_special_tokens(["<s>"])
    special = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), processors.TemplateProcessing("<s> $A", special_tokens=special)]
    )
    load(driver, tokenizer, tmp_path)
    assert driver("complete", text="the quick")["ids"] == tokenizer.encode("the quick").ids
    assert_same_ids(driver, tokenizer, ["the quick"])


def split_by(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        (None, {"normalizer": {"type": "NFKC"}}, "normalizer 'NFKC' is not supported"),
        (None, {"pre_tokenizer": {"type": "Whitespace"}}, "'Whitespace' is not supported"),
        (None, {"pre_tokenizer": split_by(r"\w+")}, r"\w in a split pattern"),
        (None, {"pre_tokenizer": split_by("(a")}, "split pattern is wrong at byte 2"),
        (None, {"decoder": {"type": "CTC"}}, "decoder 'CTC' is not supported"),
        (None, {"model": None}, "'model' is missing"),
        ("model", {"type": "Unigram"}, "model 'Unigram' is not supported"),
        ("model", {"dropout": 0.1}, "'dropout' is not supported"),
        ("model", {"end_of_word_suffix": "</w>"}, "'end_of_word_suffix' is not supported"),
        ("model", {"vocab": []}, "'vocab' has a value of the wrong type"),
        ("model", {"vocab": {"a": 2**40}}, f"id {2**40} is outside"),
        ("model", {"merges": ["ab"]}, 'merge "ab" is not a pair'),
        ("model", {"merges": [["a", "zzz"]]}, "zzz', which is not in the vocabulary"),
    ],
)
def test_what_is_not_supported_is_named(driver, tmp_path, part, change, message):
    with pytest.raises(DriverError, match=r"tokenizer\.json: .*" + re.escape(message)):
        load_changed(driver, tmp_path, lambda whole: whole.get(part, whole).update(change))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read"),
        ("", "not a valid JSON"),
        ('{"model": {', "not a valid JSON"),
        ("[" * 100_000, "not a valid JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
    ids=["absent", "empty", "cut", "deep", "pointer"],
)
def test_a_broken_file_is_named(driver, tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "tokenizer.json").write_text(contents)
    with pytest.raises(DriverError, match=r"tokenizer\.json") as error:
        driver("load", folder=str(tmp_path))
    assert message in str(error.value)
