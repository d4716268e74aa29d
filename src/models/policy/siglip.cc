#include "models/policy/siglip.h"

#include <cmath>

#include "base/error.h"

namespace sloop {

SiglipShape read_siglip_shape(const SafetensorsFolder& tensors, const std::string& prefix) {
  constexpr Config::Range kPatchSideRange{1, 64};
  constexpr Config::Range kViewPatchRange{1, 4096};
  const int positions =
      weight_extent(tensors, prefix + "embeddings.position_embedding", 0, kViewPatchRange);
  return {.prefix = prefix,
          .stack = read_stack(tensors, prefix + "encoder.", "mlp.fc1"),
          .patch_side =
              weight_extent(tensors, prefix + "embeddings.patch_embedding", 2, kPatchSideRange),
          // Loading refuses a table that is no square.
          .patches_across = static_cast<int>(std::lround(std::sqrt(positions)))};
}

Siglip::Siglip(const SiglipShape& shape, ModelBuilder& builder) {
  constexpr float kEpsilon = 1e-6F;
  const StackShape& stack = shape.stack;
  if (shape.heads < 1 || stack.hidden % (2 * shape.heads) != 0 ||
      stack.hidden > shape.heads * kMaxHeadSize) {
    fail("the tower's width of {} does not make {} heads of an even size up to {}", stack.hidden,
         shape.heads, kMaxHeadSize);
  }
  const AttentionGeometry heads{
      .query_heads = shape.heads, .kv_heads = shape.heads, .head_size = stack.hidden / shape.heads};
  const Module convolution{shape.prefix + "embeddings.patch_embedding", stack.hidden};
  patches_ = {
      .weight = builder.convolution(convolution, 3, {3, shape.patch_side, shape.patch_side}),
      .bias = builder.bias({convolution})};
  positions_ =
      load_table(builder, {shape.prefix + "embeddings.position_embedding", shape.view_patches()},
                 stack.hidden);
  for (int index = 0; index < stack.layers; ++index) {
    const Layer layer = stack.layer(builder, index, {.epsilon = kEpsilon});
    blocks_.push_back(std::make_unique<SelfAttentionBlock>(
        layer,
        SelfAttentionConfig{.geometry = heads,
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
  norm_ = load_layer_norm(builder, shape.prefix + "post_layernorm", stack.hidden, kEpsilon);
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
