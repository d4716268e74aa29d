#include "models/groot/groot.h"

#include "models/qwen3/qwen3.h"

namespace sloop::groot {
namespace {

constexpr float kContextEpsilon = 1e-5F;

}  // namespace

Groot::Groot(ModelBuilder& builder, const NetworkShape& shape, const Constants& constants)
    : tower_(builder, {shape.backbone, shape.tower_prefix()}),
      backbone_(build_qwen3_vl_part(
          shape.backbone, {.root = shape.backbone_root(), .most_layers = shape.backbone_layers},
          builder)),
      context_norm_(load_layer_norm(builder, shape.head_prefix() + "vlln", shape.backbone_width,
                                    kContextEpsilon)),
      denoiser_(builder, shape, constants),
      residual_(builder.activations(Activation::residual, shape.backbone_width)),
      reordered_(builder.activations(Activation::normalized, shape.backbone_width)) {
  const SelfAttentionConfig attention{.geometry = shape.context.heads,
                                      .norm = "norm1",
                                      .inputs = {"attn1.to_q", "attn1.to_k", "attn1.to_v"},
                                      .output = "attn1.to_out.0"};
  const FeedForwardConfig feed_forward{.width = shape.context.mlp_width(),
                                       .activation = Epilogue::gelu_tanh,
                                       .norm = "norm3",
                                       .up = "ff.net.0.proj",
                                       .down = "ff.net.2"};
  for (int index = 0; index < shape.context.layers; ++index) {
    const Layer layer{.builder = builder,
                      .prefix = shape.context_block(index),
                      .hidden = shape.backbone_width,
                      .norm_style = {.epsilon = kContextEpsilon},
                      .index = index};
    context_blocks_.push_back(std::make_unique<SelfAttentionBlock>(layer, attention));
    context_blocks_.push_back(std::make_unique<FeedForwardBlock>(layer, feed_forward));
  }
}

Tensor Groot::read(const qwen_vision::ImagePrefix& prefix, const int32_t* order,
                   const Pass& sorted) const {
  tower_.forward(prefix.views(), prefix.media().levels);
  backbone_->forward(prefix.prompt(sorted.caches));

  const Tensor residual = residual_.first_rows(sorted.batch.shape.rows);
  const Tensor reordered = reordered_.first_rows(residual.rows);
  sorted.backend.gather_rows({.source = residual, .indices = {.data = order}, .output = reordered});
  sorted.backend.normalize({.input = reordered, .norm = context_norm_, .output = residual});
  for (const auto& block : context_blocks_) {
    block->forward(sorted, residual);
  }
  return residual;
}

}  // namespace sloop::groot
