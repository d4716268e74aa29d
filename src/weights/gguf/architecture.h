#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weights/gguf/file.h"

namespace sloop::gguf {

// One of GGUF's architectures, and what its converter does to a Hugging Face checkpoint.
struct Architecture {
  std::string_view name;
  std::string_view model_type;
  // Of a head's query and key rows, i and i + half become neighbours.
  bool interleaves_rope = false;
  // Qwen3.5: DeltaNet layers, gated attention, and norms stored with their 1 added.
  bool is_hybrid = false;
  bool has_experts = false;
};

// The sizes that both the config and the tensors' names and orders depend on.
struct Geometry {
  Architecture architecture;
  int layers = 0;
  int draft_layers = 0;  // MTP blocks, which follow the others.
  int hidden = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;

  // Of a hybrid.
  std::vector<bool> is_recurrent;  // For each block.
  int delta_key_heads = 0;
  int delta_value_heads = 0;
  int delta_key_size = 0;
  int delta_value_size = 0;

  // The file's name for one of the architecture's settings.
  [[nodiscard]] std::string key(std::string_view setting) const {
    return std::string(architecture.name).append(".").append(setting);
  }
};

// Both fail, with those that work, for an unknown architecture.
Architecture find_architecture(const Metadata& metadata);
Geometry read_geometry(const File& file);

}  // namespace sloop::gguf
