"""Geometries of embedders, rerankers and decision models: small odd ones, and published ones."""

from tools.recipes import SMALL, Config, Recipe

VOCABULARY = 700  # Room for the tokenizers of `tools.retrieval.checkpoints`.


def _bert(architecture: str, **settings: object) -> Config:
    return {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": VOCABULARY,
        "hidden_size": 120,
        "intermediate_size": 200,
        "num_hidden_layers": 2,
        "num_attention_heads": 5,
        "max_position_embeddings": 200,
        "layer_norm_eps": 0.25,
    } | settings


def _qwen3(architecture: str, **settings: object) -> Config:
    own = {"architectures": [architecture], "vocab_size": VOCABULARY, "tie_word_embeddings": True}
    return SMALL["qwen3"].config | own | settings


def _nemotron(text: Config, vision: Config) -> Config:
    rope = {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 16.0,
        "original_max_position_embeddings": 16384,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "apply_yarn_scaling": False,
        "llama_4_scaling_beta": 0.1,
    }
    return {
        "architectures": ["Mistral3Model"],
        "model_type": "mistral3",
        "is_causal": False,
        "spatial_merge_size": 2,
        "image_token_index": 2,
        "text_config": {
            "model_type": "ministral3",
            "vocab_size": VOCABULARY,
            "num_key_value_heads": 8,
            "max_position_embeddings": 262144,
            "is_causal": False,
            "tie_word_embeddings": True,
            "rope_parameters": rope,
        }
        | text,
        "vision_config": {"model_type": "pixtral", "hidden_act": "silu"} | vision,
    }


def _d3(**settings: object) -> Config:
    config = SMALL["qwen3_5"].config
    text = config["text_config"] | {"vocab_size": VOCABULARY} | settings
    vision = config["vision_config"] | {"out_hidden_size": text["hidden_size"]}
    return config | {
        "architectures": ["Qwen3_5Model"],
        "text_config": text,
        "vision_config": vision,
    }


def _layers(count: int, hidden: int, inner: int, heads: int) -> Config:
    return {
        "num_hidden_layers": count,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
    }


_ONE_LABEL = {"id2label": {"0": "relevant"}}

# Each name ends in its task, which is all that tells Qwen's embedders from its rerankers.
SMALL_MODELS = {
    "bert-embed": Recipe(_bert("BertModel"), storage="float32"),
    "bert-rerank": Recipe(_bert("BertForSequenceClassification", **_ONE_LABEL)),
    "bert-two-labels-rerank": Recipe(_bert("BertForSequenceClassification", hidden_act="gelu_new")),
    "qwen3-embed": Recipe(_qwen3("Qwen3Model"), verbatim_config=True),
    "qwen3-rerank": Recipe(_qwen3("Qwen3ForCausalLM"), verbatim_config=True),
    "nemotron-embed": Recipe(
        _nemotron(
            _layers(2, 120, 200, 6) | {"num_key_value_heads": 2, "head_dim": 48},
            _layers(2, 72, 104, 3) | {"patch_size": 6},
        ),
        verbatim_config=True,
    ),
    "d3-decide": Recipe(_d3(layer_types=["linear_attention", "full_attention"] * 2)),
}

_MINILM = _layers(6, 384, 1536, 12) | {"max_position_embeddings": 512, "layer_norm_eps": 1e-12}
_QWEN3_0_6B = _layers(28, 1024, 3072, 16) | {
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
}

# The published layers. Only the vocabulary is small, which changes no product.
PUBLISHED_MODELS = {
    "minilm-embed": _bert("BertModel", **_MINILM),
    "minilm-rerank": _bert("BertForSequenceClassification", **_MINILM, **_ONE_LABEL),
    "qwen3-0.6b-embed": _qwen3("Qwen3Model", **_QWEN3_0_6B),
    "qwen3-0.6b-rerank": _qwen3("Qwen3ForCausalLM", **_QWEN3_0_6B),
    "nemotron-1b-embed": _nemotron(
        _layers(16, 2048, 6144, 24) | {"head_dim": 128},
        _layers(24, 1024, 4096, 16) | {"patch_size": 14},
    ),
    "d3-mini-decide": _d3(
        **_layers(32, 2560, 9216, 16),
        layer_types=(["linear_attention"] * 3 + ["full_attention"]) * 8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=262144,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
    ),
}
