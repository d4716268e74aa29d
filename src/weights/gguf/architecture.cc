#include "weights/gguf/architecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/printable.h"

namespace sloop::gguf {
namespace {

constexpr std::array kArchitectures = {
    Architecture{.name = "llama", .model_type = "llama", .interleaves_rope = true},
    // Its queries and keys are interleaved too, but alike, and without RoPE that changes nothing.
    Architecture{.name = "nemotron_h", .model_type = "nemotron_h", .has_mamba = true},
    Architecture{.name = "phi3", .model_type = "phi3", .is_fused = true},
    Architecture{.name = "qwen2", .model_type = "qwen2"},
    Architecture{.name = "qwen3", .model_type = "qwen3"},
    Architecture{.name = "qwen35", .model_type = "qwen3_5_text", .is_hybrid = true},
    Architecture{.name = "qwen35moe",
                 .model_type = "qwen3_5_moe_text",
                 .is_hybrid = true,
                 .has_experts = true},
    Architecture{.name = "gemma4", .model_type = "gemma4"},
};

// These only keep products of sizes within an int. A family sets the real limits.
constexpr int kMostHeads = 4096;
constexpr int kMostHeadSize = 4096;
constexpr int kMostBlocks = 4096;
constexpr int kMostWidth = kMostHeads * kMostHeadSize;

int read_size(const Metadata& metadata, const std::string& key, int most,
              std::optional<int> fallback = {}) {
  const int size =
      fallback ? metadata.integer(key).value_or(*fallback) : metadata.required_integer(key);
  if (size < 1 || size > most) {
    metadata.refuse(key, fmt::format("is {}, but must be from 1 to {}", size, most));
  }
  return size;
}

void read_delta_layers(const File& file, Geometry& geometry) {
  const Metadata& metadata = file.metadata();
  const std::string heads_key = geometry.key("ssm.time_step_rank");
  const int value_heads = read_size(metadata, heads_key, kMostHeads);
  const int key_heads = read_size(metadata, geometry.key("ssm.group_count"), kMostHeads);
  const int width = read_size(metadata, geometry.key("ssm.inner_size"), kMostWidth);
  if (value_heads % key_heads != 0 || width % value_heads != 0) {
    metadata.refuse(heads_key, fmt::format("is {}, but must be a multiple of the {} key heads, and "
                                           "divide the inner size of {}",
                                           value_heads, key_heads, width));
  }
  geometry.delta_key_heads = key_heads;
  geometry.delta_value_heads = value_heads;
  geometry.delta_key_size = read_size(metadata, geometry.key("ssm.state_size"), kMostHeadSize);
  geometry.delta_value_size = width / value_heads;
  // Older files say only how often attention comes, even where that is not so.
  for (int block = 0; block < geometry.layers; ++block) {
    geometry.is_recurrent[block] =
        file.find(fmt::format("blk.{}.ssm_out.weight", block)) != nullptr;
  }
}

}  // namespace

int read_sparse_size(const Metadata& metadata, const std::string& key, int most) {
  if (!metadata.has(key)) {
    metadata.refuse(key, "is missing");
  }
  std::vector<double> sizes = metadata.numbers(key);
  std::erase(sizes, 0);
  const double size = sizes.empty() ? 1 : sizes.front();
  if (size < 1 || size > most || size != std::floor(size) ||
      std::ranges::count(sizes, size) != std::ssize(sizes)) {
    metadata.refuse(
        key, fmt::format("must be one whole number up to {}, or else 0, in all layers", most));
  }
  return static_cast<int>(size);
}

Architecture find_architecture(const Metadata& metadata) {
  // Repositories keep these beside their models, under names that are much alike.
  constexpr std::string_view kTypeKey = "general.type";
  if (const std::string_view type = metadata.text(kTypeKey).value_or("");
      type == "mmproj" || type == "adapter" || type == "imatrix") {
    metadata.refuse(kTypeKey, fmt::format("is {}, so the file is only a model's companion; name "
                                          "the model's own file",
                                          printable(type)));
  }
  constexpr std::string_view kKey = "general.architecture";
  const std::string_view name = metadata.text(kKey).value_or("");
  std::vector<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) {
      return architecture;
    }
    known.push_back(architecture.name);
  }
  metadata.refuse(kKey,
                  fmt::format("is {}, but the known architectures are {}",
                              name.empty() ? "missing" : printable(name), fmt::join(known, ", ")));
}

Geometry read_geometry(const File& file) {
  const Metadata& metadata = file.metadata();
  Geometry geometry{.architecture = find_architecture(metadata)};
  if (constexpr std::string_view kKey = "prism.hadamard.version"; metadata.has(kKey)) {
    metadata.refuse(kKey, "says that the weights are rotated, which Sloop cannot undo");
  }

  const int blocks = read_size(metadata, geometry.key("block_count"), kMostBlocks);
  const std::string drafts_key = geometry.key("nextn_predict_layers");
  geometry.draft_layers = metadata.integer(drafts_key).value_or(0);
  if (geometry.draft_layers >= blocks) {
    metadata.refuse(drafts_key, fmt::format("must be less than the {} blocks", blocks));
  }
  geometry.layers = blocks - geometry.draft_layers;
  geometry.hidden = read_size(metadata, geometry.key("embedding_length"), kMostWidth);
  geometry.query_heads = read_size(metadata, geometry.key("attention.head_count"), kMostHeads);
  const std::string kv_key = geometry.key("attention.head_count_kv");
  geometry.kv_heads = geometry.architecture.has_mamba
                          ? read_sparse_size(metadata, kv_key, kMostHeads)
                          : read_size(metadata, kv_key, kMostHeads, geometry.query_heads);
  geometry.head_size = read_size(metadata, geometry.key("attention.key_length"), kMostHeadSize,
                                 geometry.hidden / geometry.query_heads);
  geometry.is_recurrent.resize(blocks);
  if (geometry.architecture.is_hybrid || geometry.architecture.has_mamba) {
    read_delta_layers(file, geometry);
  }
  return geometry;
}

}  // namespace sloop::gguf
