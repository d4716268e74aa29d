import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.server.harness import LONG_TOKEN, SCRIPTED_CONTEXT, Server
from tests.server.protocols import PROTOCOLS


@pytest.fixture(scope="session")
def hybrid_model(tiny_checkpoint, tmp_path_factory):
    """A random hybrid that thinks, with a token for each byte and for a few words."""
    folder = tmp_path_factory.mktemp("served") / "hybrid"
    shutil.copytree(tiny_checkpoint("qwen3_5"), folder)
    shutil.copy(Path(__file__).with_name("thinking.jinja"), folder / "chat_template.jinja")

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|image_pad|>"])
    tokenizer.add_tokens(["<think>", "</think>", "Hello", " world", "Question:"])
    tokenizer.save(str(folder / "tokenizer.json"))

    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(
        max_position_embeddings=1 << 18, eos_token_id=tokenizer.token_to_id("<|im_end|>")
    )
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    return folder


@pytest.fixture(scope="session")
def serve(build_folder):
    """Starts a server on a free port, for a `with` statement."""

    def start(model, *flags, env=None, wrapper=(), program="sloop"):
        command = [build_folder / program, "serve", model, "--port", 0, "--device", "cpu"]
        return Server([*wrapper, *command, "--threads", 1, *flags], env or {})

    return start


@pytest.fixture(scope="session")
def hybrid(serve, hybrid_model):
    with serve(hybrid_model, "--max-context", 1 << 16, "--max-active-requests", 8) as server:
        yield server


@pytest.fixture(scope="session")
def real(serve, real_model):
    with serve(real_model, "--max-context", 2048, "--max-active-requests", 8) as server:
        yield server


@pytest.fixture(params=["hybrid", "real"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def script_file(tmp_path_factory):
    return tmp_path_factory.mktemp("script") / "tokens"


@pytest.fixture(scope="session")
def scripted(serve, hybrid_model, script_file):
    """The hybrid with a template that knows calls, whose replies the fixture `dictate` sets."""
    folder = shutil.copytree(hybrid_model, script_file.with_name("model"))
    shutil.copy(Path(__file__).with_name("calling.jinja"), folder / "chat_template.jinja")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", LONG_TOKEN])
    tokenizer.save(str(folder / "tokenizer.json"))

    flags = ["--max-context", SCRIPTED_CONTEXT, "--served-name", "tiny"]
    program, env = "tests/server/scripted_sloop", {"SLOOP_SCRIPT": str(script_file)}
    with serve(folder, *flags, program=program, env=env) as server:
        yield server


@pytest.fixture
def dictate(scripted, script_file):
    """Sets how each reply of `scripted` begins, in texts and token ids. The rest is the model's."""

    def write(*pieces):
        tokens = []
        for piece in pieces:
            tokens += [piece] if isinstance(piece, int) else scripted.tokenize(content=piece)
        script_file.write_text(" ".join(map(str, tokens)))
        return tokens

    yield write
    write()


@pytest.fixture(params=PROTOCOLS, ids=lambda protocol: protocol.__name__)
def client(request, scripted):
    """Each protocol's own client in turn, talking to `scripted`."""
    return request.param(scripted)
