#include "weights/gguf/config.h"

#include <fmt/core.h>

#include <cmath>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "weights/gguf/architecture.h"
#include "weights/gguf/gemma4.h"
#include "weights/gguf/tokenizer.h"

namespace sloop::gguf {
namespace {

using Json = nlohmann::json;
// A key of GGUF, and its name in a config.
using Names = std::initializer_list<std::pair<const char*, const char*>>;

// Those that are absent are left to the family, which knows which it can do without.
void copy_numbers(const Metadata& metadata, const std::string& prefix, Names names, Json& config) {
  for (const auto& [key, field] : names) {
    if (const std::optional<double> value = metadata.number(prefix + key)) {
      const bool is_whole = *value == std::floor(*value) && std::abs(*value) < 1e15;
      config[field] = is_whole ? Json(static_cast<int64_t>(*value)) : Json(*value);
    }
  }
}

// Llama 3's scaling and LongRoPE come as tensors, with what divides each frequency.
std::vector<float> read_frequency_divisors(const TensorEntry& tensor, const Geometry& geometry) {
  const TensorType& type = tensor.known_type();
  if (type.encoding != Encoding::plain || tensor.shape.size() != 1 ||
      tensor.shape.front() > geometry.head_size) {
    fail("{}: tensor {} must hold one plain number for each frequency", tensor.origin, tensor.name);
  }
  std::vector<float> divisors(tensor.shape.front());
  load_scalars(tensor.bytes.data(), type.scalar, divisors);
  return divisors;
}

void add_rope_scaling(const Metadata& metadata, const Geometry& geometry, Json& rope) {
  const std::string prefix = geometry.key("rope.scaling.");
  copy_numbers(metadata, geometry.key("rope."), {{"scale_linear", "factor"}}, rope);
  copy_numbers(metadata, prefix, {{"factor", "factor"}}, rope);
  const bool has_factor = rope.value("factor", 0.0) != 0;
  const std::string_view type = metadata.text(prefix + "type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    metadata.refuse(
        prefix + "type",
        fmt::format("is {}, but only none, linear and yarn are supported", printable(type)));
  }
  if (type == "none" || !has_factor) {
    rope.erase("factor");
    return;
  }
  rope["rope_type"] = type;
  copy_numbers(metadata, prefix,
               {{"original_context_length", "original_max_position_embeddings"},
                {"yarn_attn_factor", "attention_factor"},
                {"yarn_beta_fast", "beta_fast"},
                {"yarn_beta_slow", "beta_slow"}},
               rope);
  if (const std::optional<bool> truncate = metadata.flag(prefix + "yarn_truncate")) {
    rope["truncate"] = *truncate;
  }
}

void add_long_rope(const File& file, const Geometry& geometry, Json& rope) {
  rope["rope_type"] = "longrope";
  for (const std::string length : {"short", "long"}) {
    const std::string name = "rope_factors_" + length + ".weight";
    if (file.find(name) == nullptr) {
      fail("{} has no tensor {}, which LongRoPE needs", file.origin(), name);
    }
    rope[length + "_factor"] = read_frequency_divisors(*file.find(name), geometry);
  }
  copy_numbers(file.metadata(), geometry.key("rope.scaling."),
               {{"original_context_length", "original_max_position_embeddings"},
                {"attn_factor", "attention_factor"}},
               rope);
}

Json rope_parameters(const File& file, const Geometry& geometry) {
  const Metadata& metadata = file.metadata();
  Json rope = {{"rope_type", "default"}};
  copy_numbers(metadata, geometry.key("rope."), {{"freq_base", "rope_theta"}}, rope);
  const bool has_factors = file.find("rope_factors_short.weight") != nullptr ||
                           file.find("rope_factors_long.weight") != nullptr;
  if (geometry.architecture.is_fused && has_factors) {
    add_long_rope(file, geometry, rope);
  } else {
    add_rope_scaling(metadata, geometry, rope);
  }

  const int turning =
      metadata.integer(geometry.key("rope.dimension_count")).value_or(geometry.head_size);
  const double share = static_cast<double>(turning) / geometry.head_size;
  // The share times the head's size gets rounded down.
  rope["partial_rotary_factor"] =
      share * geometry.head_size < turning ? std::nextafter(share, HUGE_VAL) : share;

  const std::vector<double> sections = metadata.numbers(geometry.key("rope.dimension_sections"));
  for (size_t axis = 0; axis < 3 && axis < sections.size(); ++axis) {
    rope["mrope_section"].push_back(std::llround(sections[axis]));
  }
  if (const TensorEntry* divisors = file.find("rope_freqs.weight")) {
    rope["frequency_divisors"] = read_frequency_divisors(*divisors, geometry);
  }
  return rope;
}

void add_hybrid_settings(const Metadata& metadata, const Geometry& geometry, Json& config) {
  for (int layer = 0; layer < geometry.layers; ++layer) {
    config["layer_types"].push_back(geometry.is_recurrent[layer] ? "linear_attention"
                                                                 : "full_attention");
  }
  config["linear_num_key_heads"] = geometry.delta_key_heads;
  config["linear_num_value_heads"] = geometry.delta_value_heads;
  config["linear_key_head_dim"] = geometry.delta_key_size;
  config["linear_value_head_dim"] = geometry.delta_value_size;
  config["mtp_num_hidden_layers"] = geometry.draft_layers;
  copy_numbers(metadata, geometry.key("ssm."), {{"conv_kernel", "linear_conv_kernel_dim"}}, config);
}

void add_mamba_settings(const File& file, const Geometry& geometry, Json& config) {
  const auto has = [&](int layer, std::string_view name) {
    return file.find(fmt::format("blk.{}.{}", layer, name)) != nullptr;
  };
  config["use_conv_bias"] = false;
  for (int layer = 0; layer < geometry.layers; ++layer) {
    const char* plain_type = has(layer, "ffn_down.weight") ? "mlp" : "attention";
    config["layers_block_type"].push_back(geometry.is_recurrent[layer] ? "mamba" : plain_type);
    for (const auto& [tensor, field] :
         Names{{"ssm_conv1d.bias", "use_conv_bias"}, {"ffn_up.bias", "mlp_bias"}}) {
      if (has(layer, tensor)) {
        config[field] = true;
      }
    }
  }
  const Metadata& metadata = file.metadata();
  config["intermediate_size"] =
      read_sparse_size(metadata, geometry.key("feed_forward_length"), INT32_MAX);
  config["mamba_num_heads"] = geometry.delta_value_heads;
  config["mamba_head_dim"] = geometry.delta_value_size;
  config["n_groups"] = geometry.delta_key_heads;
  config["ssm_state_size"] = geometry.delta_key_size;
  copy_numbers(metadata, geometry.key(""),
               {{"ssm.conv_kernel", "conv_kernel"},
                {"attention.layer_norm_rms_epsilon", "layer_norm_epsilon"}},
               config);
}

bool has_attention_bias(const File& file, const Geometry& geometry) {
  for (int layer = 0; layer < geometry.layers; ++layer) {
    for (const char* module : {"attn_q", "attn_qkv", "attn_output"}) {
      if (file.find(fmt::format("blk.{}.{}.bias", layer, module)) != nullptr) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

std::string config_json(const File& file) {
  const Metadata& metadata = file.metadata();
  const Geometry geometry = read_geometry(file);
  const TensorEntry* embedding = file.find("token_embd.weight");
  if (embedding == nullptr) {
    fail("{} has no tensor token_embd.weight", file.origin());
  }
  if (geometry.architecture.name == "gemma4") {
    return gemma4_config_json(file, geometry, embedding->shape.front());
  }
  Json config = {{"model_type", geometry.architecture.model_type},
                 {"vocab_size", embedding->shape.front()},
                 {"hidden_size", geometry.hidden},
                 {"num_hidden_layers", geometry.layers},
                 {"num_attention_heads", geometry.query_heads},
                 {"num_key_value_heads", geometry.kv_heads},
                 {"head_dim", geometry.head_size},
                 {"attention_bias", has_attention_bias(file, geometry)},
                 {"tie_word_embeddings", file.find("output.weight") == nullptr},
                 {"is_causal", metadata.flag(geometry.key("attention.causal")).value_or(true)},
                 {"rope_parameters", rope_parameters(file, geometry)},
                 {"eos_token_id", stop_tokens(metadata)}};
  copy_numbers(metadata, geometry.key(""),
               {{"context_length", "max_position_embeddings"},
                {"attention.layer_norm_rms_epsilon", "rms_norm_eps"}},
               config);
  if (geometry.architecture.has_mamba) {
    add_mamba_settings(file, geometry, config);
  } else {
    copy_numbers(metadata, geometry.key(""), {{"feed_forward_length", "intermediate_size"}},
                 config);
  }
  // Phi-4's files say "none" with 0.
  const std::string window_key = geometry.key("attention.sliding_window");
  if (geometry.architecture.is_fused && metadata.integer(window_key) > 0) {
    config["sliding_window"] = metadata.required_integer(window_key);
  }
  if (geometry.architecture.is_hybrid) {
    add_hybrid_settings(metadata, geometry, config);
  }
  if (geometry.architecture.has_experts) {
    copy_numbers(metadata, geometry.key("expert_"),
                 {{"count", "num_experts"},
                  {"used_count", "num_experts_per_tok"},
                  {"feed_forward_length", "moe_intermediate_size"},
                  {"shared_feed_forward_length", "shared_expert_intermediate_size"}},
                 config);
  }
  return config.dump(2);
}

std::optional<std::string> generation_config_json(const Metadata& metadata) {
  Json config;
  copy_numbers(metadata, "general.sampling.",
               {{"temp", "temperature"},
                {"top_k", "top_k"},
                {"top_p", "top_p"},
                {"min_p", "min_p"},
                {"penalty_repeat", "repetition_penalty"}},
               config);
  // Qwen3's files predate these keys, and its greedy reasoning tends to repeat itself. This is what
  // its generation_config.json says.
  if (config.empty() && find_architecture(metadata).name == "qwen3") {
    config = {{"temperature", 0.6}, {"top_k", 20}, {"top_p", 0.95}};
  }
  if (config.empty()) {
    return std::nullopt;
  }
  config["do_sample"] = true;
  return config.dump(2);
}

}  // namespace sloop::gguf
