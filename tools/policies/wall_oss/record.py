"""Records what our PyTorch reference gives for each WALL-OSS case, from raw observation to action.

The steps around the network follow the authors' inference code. Their flow has no overlap, so those
cases follow the formulas in the manual.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import (
    Qwen2VLImageProcessorPil,
    smart_resize,
)

from tools.policies.common import make_record, write_records
from tools.policies.wall_oss.checkpoints import CASES, COLUMNS, DATASETS, Case, write_checkpoint
from tools.policies.wall_oss.network import Network

Floats = NDArray[np.floating[Any]]
STEPS = 10


def rotation(rows: Floats) -> Floats:
    """The rotation whose first two rows are nearest to these, in that order."""
    basis, triangle = np.linalg.qr(rows.reshape(2, 3).T)
    first, second = (basis * np.sign(np.diag(triangle))).T
    return np.stack([first, second, np.cross(first, second)])


class Layout:
    """The state's or the actions' columns, with their statistics."""

    def __init__(self, groups: dict[str, int], least: Floats, extent: Floats, case: Case) -> None:
        self.columns: dict[str, slice] = {}
        self.mask = np.zeros(COLUMNS, np.float32)
        self.width = 0
        for group, width in groups.items():
            name = group.removeprefix("follow_").removeprefix("master_")
            if name != "action_padding":
                self.columns[name] = slice(self.width, self.width + width)
                self.mask[self.columns[name]] = not name.startswith(case.masked_parts)
                self.width += width
        padding = (0, COLUMNS - len(least))
        self.least = np.pad(least, padding, constant_values=-1)
        self.extent = np.pad(extent, padding, constant_values=2)

    def normalize(self, values: Floats) -> Floats:
        return (values - self.least) / self.extent * 2 - 1

    def restore(self, normalized: Floats) -> Floats:
        return (normalized + 1) / 2 * self.extent + self.least


def read_statistics(folder: Path, kind: str, feature: str) -> tuple[Floats, Floats]:
    if (folder / "norm_stats.json").exists():
        quantiles = json.loads((folder / "norm_stats.json").read_text())["norm_stats"][feature]
        return np.array(quantiles["q01"]), np.subtract(quantiles["q99"], quantiles["q01"])
    tensors = torch.load(folder / f"normalizer_{kind}.pth")
    return tensors[f"min.{DATASETS[1]}"].numpy(), tensors[f"delta.{DATASETS[1]}"].numpy()


class Reference:
    def __init__(self, folder: Path, case: Case, dtype: torch.dtype) -> None:
        self.case = case
        self.config = json.loads((folder / "config.json").read_text())
        training = yaml.safe_load((folder / "config.yml").read_text())
        self.settings = self.config | training["data"] | training | training.get("task", {})
        self.network = Network(self.config, load_file(folder / "model.safetensors"), dtype)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.add_tokens(["<|propri|>", "<|action|>"])
        self.processor = Qwen2VLImageProcessorPil.from_pretrained(folder)
        keys = self.settings.get("key_mappings", {})
        self.cameras = keys.get("camera") or {name: name for name in case.cameras}
        self.state_key = keys.get("state", "state")
        statistics = read_statistics(folder, "propri", "observation.state")
        self.state = Layout(self.settings["agent_pos_config"], *statistics, case)
        statistics = read_statistics(folder, "action", "action")
        self.actions = Layout(self.settings["dof_config"], *statistics, case)
        self.previous: Floats | None = None  # Absolute, in the robot's units.

    def resize(self, pixels: NDArray[np.uint8], camera: str) -> Image.Image:
        image = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels)
        if (edge := self.settings["resolution"][camera]) != -1:
            longer = max(image.size)
            image = image.resize((edge * image.width // longer, edge * image.height // longer))
        rules = (self.settings[key] for key in ("image_factor", "min_pixels", "max_pixels"))
        height, width = smart_resize(image.height, image.width, *rules)
        return image.resize((width, height))

    def write_prompt(self, task: str, grids: torch.Tensor, state: str) -> str:
        names = [camera.replace("_", " ") for camera in self.cameras.values()]
        system = "You are a helpful assistant."
        if self.settings.get("use_embodied_system_prompt_ratio"):
            system = (
                "You are an embodied vision-language-action model controlling a robot with "
                f"language instructions.\nCamera Setup: {', '.join(names)}\nAction Space: Abs EEF\n"
            )
        views = "".join(
            f" {name.replace('face', 'front')}: <|vision_start|>"
            f"{'<|image_pad|>' * (int(grid.prod()) // 4)}<|vision_end|>"
            for name, grid in zip(names, grids, strict=True)
        )
        return (
            f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\nObservation:{views}\n"
            f"Instruction: {task}\nPredict the next action in robot action.\n"
            f"Proprioception: {state}\n<|im_end|>\n<|im_start|>assistant\n"
        )

    def observe(self, observation: dict[str, Any], state: Floats) -> None:
        frames = [self.resize(observation[key], camera) for key, camera in self.cameras.items()]
        images = self.processor(images=frames, return_tensors="pt")
        normalized = self.state.normalize(state * self.state.mask).clip(-1, 1)
        words, row = "<|propri|>", None
        if self.settings["use_state_string_representation"]:
            edges = np.linspace(-1, 1, self.settings["state_bins"], endpoint=False)
            bins = np.digitize(normalized[self.state.mask == 1], edges) - 1
            words = " ".join(map(str, bins))
        else:
            row = torch.tensor(np.concatenate([normalized, self.state.mask]), dtype=torch.float32)
        prompt = self.write_prompt(observation["prompt"], images["image_grid_thw"], words)
        tokens = torch.tensor([self.tokenizer.encode(prompt).ids])
        self.network.observe(tokens, images, row, self.tokenizer.get_vocab()["<|propri|>"])

    def velocity(self, actions: Floats, noise: Floats, time: float) -> Floats:
        mask = self.actions.mask
        velocity: Floats = self.network.predict(
            torch.tensor(actions, dtype=torch.float32), torch.from_numpy(mask), time
        ).numpy()
        if self.config.get("use_x_pred"):
            velocity = (velocity - actions) / max(1 - time, 0.05)
        resting = self.actions.normalize(np.zeros(COLUMNS)).clip(-1, 1)
        return np.where(mask == 1, velocity, resting - noise)

    def compose(self, chunk: Floats, state: Floats, sign: int) -> Floats:
        """Makes relative groups absolute, or with a sign of -1 the other way round."""
        chunk = chunk.copy()
        for name, columns in self.actions.columns.items():
            if name.endswith("_relative") and self.actions.mask[columns.start]:
                origin = state[self.state.columns[name.removesuffix("_relative")]]
                for row in chunk[:, columns]:
                    if "6D" in name:
                        turn = np.linalg.matrix_power(rotation(origin), sign)
                        row[:] = (rotation(row) @ turn)[:2].ravel()
                    else:
                        row += sign * origin
        return chunk

    def integrate(self, observation: dict[str, Any], state: Floats) -> Floats:
        noise = observation["noise"]
        travel = self.settings["noise_scheduler"]["s"]
        target, weights = np.zeros_like(noise), np.zeros((len(noise), 1))
        if self.previous is not None:
            rest = self.previous[observation["executed_actions"] :]
            rest = self.actions.normalize(self.compose(rest, state, -1))
            target = np.pad(rest, ((0, len(noise) - len(rest)), (0, 0)), mode="edge")
            if self.case.overlap == "warm-start":
                start = (target + noise) / 2
                return start + travel / 2 * self.velocity(start, noise, travel / 2)
            delay = observation["inference_delay"]
            weights[:delay] = 1
            weights[delay : len(rest), 0] = np.linspace(1, 0, len(rest) - delay + 2)[1:-1]
        actions = noise
        for step in range(STEPS):
            done = step / STEPS
            velocity = travel * self.velocity(actions, noise, travel * done)
            guidance = min(10, (done**2 + (1 - done) ** 2) / max(done * (1 - done), 1e-9))
            velocity += guidance * weights * (target - actions - (1 - done) * velocity)
            actions = actions + velocity / STEPS
        return actions

    @torch.no_grad()
    def infer(self, observation: dict[str, Any]) -> Floats:
        state = np.pad(observation[self.state_key], (0, COLUMNS - self.state.width))
        self.observe(observation, state)
        self.previous = self.compose(
            self.actions.restore(self.integrate(observation, state)), state, 1
        )
        return self.previous[:, : self.actions.width]


def last_actions(folder: Path, case: Case, dtype: torch.dtype) -> Floats:
    reference = Reference(folder, case, dtype)
    return [reference.infer(observation) for observation in case.observations()][-1]


def main() -> None:
    records = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_checkpoint(case.checkpoint, Path(scratch))
            exact = last_actions(folder, case, torch.float32)
            records[name] = make_record(exact, last_actions(folder, case, torch.bfloat16))
    write_records("wall_oss", records)


if __name__ == "__main__":
    main()
