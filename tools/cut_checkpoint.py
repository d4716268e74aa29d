"""Cuts a checkpoint down to its first layers and its first tokens.

What is left still has a trained model's outliers, and is small enough to carry to a GPU machine.
"""

import argparse
import json
import re
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file

# These leave 24 MB of SmolLM2-135M.
LAYERS = 3
VOCABULARY = 2048


def cut_checkpoint(
    source: Path, folder: Path, layers: int = LAYERS, vocabulary: int = VOCABULARY
) -> Path:
    config = json.loads((source / "config.json").read_text())
    text_config = config.get("text_config", config)
    text_config.update(num_hidden_layers=layers, vocab_size=vocabulary)
    if "layer_types" in text_config:
        del text_config["layer_types"][layers:]
    text_config.update(bos_token_id=0, eos_token_id=0, pad_token_id=None)

    tensors = {}
    for shard in sorted(source.glob("*.safetensors")):
        with safe_open(shard, "pt") as file:
            for name in file.offset_keys():
                layer = re.search(r"\.layers\.(\d+)\.", name)
                if re.search(r"\b(visual|mtp)\.", name) or (layer and int(layer[1]) >= layers):
                    continue
                by_token = name.endswith(("embed_tokens.weight", "lm_head.weight"))
                tensor = file.get_tensor(name)
                tensors[name] = tensor[:vocabulary].clone() if by_token else tensor

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder for the result")
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--vocabulary", type=int, default=VOCABULARY)
    arguments = parser.parse_args()
    cut_checkpoint(arguments.source, arguments.folder, arguments.layers, arguments.vocabulary)


if __name__ == "__main__":
    main()
