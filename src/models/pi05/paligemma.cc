#include "models/pi05/paligemma.h"

#include <cmath>

namespace sloop {

PaliGemma::PaliGemma(const PaliGemmaShape& shape, BackboneUse use, ModelBuilder& builder)
    : tower_(shape.vision, builder),
      projector_(
          load_dense(builder, {shape.projector, shape.backbone.hidden}, shape.vision.stack.hidden)),
      table_(builder.matrix(
          {{shape.table, shape.vocabulary}}, shape.backbone.hidden,
          use == BackboneUse::text ? MatrixUse::tied_embedding : MatrixUse::embedding)),
      rope_(usual_rope_table(shape.heads.head_size).place(builder)),
      residual_(builder.activations(Activation::residual, shape.backbone.hidden)) {
  const int hidden = shape.backbone.hidden;
  text_scale_ =
      place_table(builder, std::vector(hidden, std::sqrt(static_cast<float>(hidden))), hidden);
  for (int index = 0; index < shape.backbone.layers; ++index) {
    const Layer layer = shape.backbone.layer(builder, index, kGemmaNorm);
    const bool is_last = index + 1 == shape.backbone.layers;
    const bool only_caches = is_last && use == BackboneUse::keys_and_values;
    BackboneLayer& built = layers_.emplace_back();
    built.attention = std::make_unique<AttentionBlock>(
        layer, AttentionConfig{.geometry = shape.heads, .rope = rope_, .takes_context = is_last});
    if (!only_caches) {
      built.mlp = std::make_unique<MlpBlock>(
          layer, MlpConfig{.width = shape.backbone.mlp_width, .gate = Epilogue::gelu_gate});
    }
  }
}

void PaliGemma::observe(const Pass& views, const Tensor& patches, const Pass& prefix) const {
  const Tensor features = tower_.forward(views, patches);
  embed(prefix);
  projector_.apply(views, features, residual_.first_rows(features.rows));
  run_layers(prefix, BackboneUse::keys_and_values);
}

void PaliGemma::extend(const Pass& pass) const {
  embed(pass);
  run_layers(pass, BackboneUse::text);
}

void PaliGemma::embed(const Pass& pass) const {
  const Tensor stream = residual(pass);
  pass.backend.embed({.batch = pass.batch, .table = table_, .output = stream});
  pass.backend.multiply_add({.input = stream, .factors = text_scale_, .output = stream});
}

void PaliGemma::run_layers(const Pass& pass, BackboneUse use) const {
  const Tensor stream = residual(pass);
  for (const BackboneLayer& layer : layers_) {
    if (use == BackboneUse::text || &layer != &layers_.back()) {
      layer.attention->forward(pass, stream);
      layer.mlp->forward(pass, stream);
    } else {
      layer.attention->append(pass, layer.attention->input_norm(), stream);
    }
  }
}

}  // namespace sloop
