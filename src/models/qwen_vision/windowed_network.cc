#include "models/qwen_vision/windowed_network.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "models/blocks/attention.h"
#include "models/blocks/mlp.h"

namespace sloop::qwen_vision {
namespace {

constexpr NormStyle kWindowedNorm{.epsilon = 1e-6F};
constexpr double kWindowedRopeTheta = 1e4;

Merger windowed_merger(ModelBuilder& builder, const WindowedConfig& config) {
  const std::string module = config.prefix + "merger.";
  return {builder,
          load_norm(builder, module + "ln_q", config.hidden, kWindowedNorm),
          Merger::NormOver::patch,
          config.hidden,
          {module + "mlp.0", config.patching.block_patches() * config.hidden},
          {module + "mlp.2", config.output_width}};
}

}  // namespace

WindowedConfig::WindowedConfig(const Config& config, std::string tensor_prefix)
    : prefix(std::move(tensor_prefix)) {
  const Config vision = config.section("vision_config");
  check_mlp_style(vision);
  patching = read_patching(vision, 14);
  layers = vision.integer("depth", kLayerRange);
  hidden = vision.integer("hidden_size", kHiddenRange);
  mlp_width = vision.integer("intermediate_size", kMlpWidthRange);
  heads = read_axial_heads(vision, hidden);
  window_blocks = vision.integer("window_size", {patching.block_pixels(), 1 << 12}, 112) /
                  patching.block_pixels();
  constexpr const char* kWhole = "fullatt_block_indexes";
  if (!vision.has(kWhole)) {
    vision.refuse(kWhole, "must list the layers that have no windows");
  }
  whole_layers = vision.integers(kWhole, vision.list_size(kWhole), {0, layers - 1});
  output_width = config.integer("hidden_size", kHiddenRange);
}

WindowedNetwork::WindowedNetwork(ModelBuilder& builder, const WindowedConfig& config)
    : embedding_{.weight =
                     load_patch_embedding(builder, config.prefix, config.patching, config.hidden)},
      merger_(windowed_merger(builder, config)),
      embedded_(builder.activations(Activation::normalized, config.hidden)),
      residual_(builder.activations(Activation::residual, config.hidden)) {
  const AttentionConfig attention{
      .geometry = config.heads,
      .rope = axial_rope(config.heads.head_size, kWindowedRopeTheta).place(builder),
      .input_bias = true,
      .output_bias = true,
      .norm = "norm1",
      .module = "attn",
      .inputs = {"qkv"},
      .output = "proj"};
  MlpConfig mlp{.width = config.mlp_width, .norm = "norm2", .biased = true};
  if (builder.source().has(config.prefix + "blocks.0.mlp.gate_up_proj.weight")) {
    mlp.inputs = {"gate_up_proj"};
  }
  for (int index = 0; index < config.layers; ++index) {
    const Layer layer{.builder = builder,
                      .prefix = fmt::format("{}blocks.{}.", config.prefix, index),
                      .hidden = config.hidden,
                      .norm_style = kWindowedNorm,
                      .index = index};
    stages_.push_back({.attention = std::make_unique<AttentionBlock>(layer, attention),
                       .mlp = std::make_unique<MlpBlock>(layer, mlp),
                       .sees_whole = std::ranges::count(config.whole_layers, index) > 0});
  }
}

void WindowedNetwork::forward(const PatchPass& pass, std::span<const Tensor> levels) const {
  const PatchWindows& windows = *pass.windows;
  const Tensor embedded = embedded_.first_rows(pass.batch.shape.rows);
  const Tensor residual = residual_.first_rows(pass.batch.shape.rows);
  embedding_.apply(pass, pass.pixels, embedded);
  pass.backend.gather_rows({.source = embedded, .indices = windows.order, .output = residual});
  for (const Stage& stage : stages_) {
    stage.attention->forward(pass.over(stage.sees_whole ? windows.across : windows.within),
                             residual);
    stage.mlp->forward(pass, residual);
  }
  PatchPass reordered = pass;
  reordered.blocks = windows.blocks;
  merger_.forward(reordered, residual, levels[0]);
}

}  // namespace sloop::qwen_vision
