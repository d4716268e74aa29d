#include "models/pi05/siglip.h"

#include <fmt/core.h>

namespace sloop {

Siglip::Siglip(const Pi05Shape& shape, ModelBuilder& builder) {
  constexpr float kEpsilon = 1e-6F;
  const StackShape& stack = shape.vision;
  const Module convolution{stack.prefix + "embeddings.patch_embedding", stack.hidden};
  patches_ = {
      .weight = builder.convolution(convolution, 3, {3, shape.patch_side, shape.patch_side}),
      .bias = builder.bias({convolution})};
  positions_ = load_table(
      builder, {stack.prefix + "embeddings.position_embedding", shape.view_tokens()}, stack.hidden);
  for (int index = 0; index < stack.layers; ++index) {
    const Layer layer{.builder = builder,
                      .prefix = fmt::format("{}encoder.layers.{}.", stack.prefix, index),
                      .hidden = stack.hidden,
                      .norm_style = {.epsilon = kEpsilon},
                      .index = index};
    blocks_.push_back(std::make_unique<SelfAttentionBlock>(
        layer,
        SelfAttentionConfig{.geometry = shape.vision_heads,
                            .norm = "layer_norm1",
                            .inputs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                            .output = "self_attn.out_proj"}));
    blocks_.push_back(std::make_unique<FeedForwardBlock>(
        layer, FeedForwardConfig{.width = stack.mlp_width,
                                 .activation = Epilogue::gelu_tanh,
                                 .norm = "layer_norm2",
                                 .up = "mlp.fc1",
                                 .down = "mlp.fc2"}));
  }
  norm_ = load_layer_norm(builder, stack.prefix + "post_layernorm", stack.hidden, kEpsilon);
  residual_ = builder.activations(Activation::residual, stack.hidden);
  normalized_ = builder.activations(Activation::normalized, stack.hidden);
}

Tensor Siglip::forward(const Pass& pass, const Tensor& patches) const {
  const Tensor residual = residual_.first_rows(patches.rows);
  const Tensor normalized = normalized_.first_rows(patches.rows);
  patches_.apply(pass, patches, residual);
  add_positions(pass, positions_, /*axis=*/0, residual);
  for (const auto& block : blocks_) {
    block->forward(pass, residual);
  }
  pass.backend.normalize({.input = residual, .norm = norm_, .output = normalized});
  return normalized;
}

}  // namespace sloop
