#include "models/pi05/paligemma.h"

#include <cmath>

namespace sloop {

GeluMlp::GeluMlp(const Layer& layer, int width, const Norm& norm, Epilogue ending)
    : gate_{.norm = norm,
            .weight = layer.reader({layer.module("mlp.gate_proj", width)}),
            .epilogue = Epilogue::gelu_tanh},
      up_{.norm = norm, .weight = layer.reader({layer.module("mlp.up_proj", width)})},
      down_{.weight = layer.writer(layer.module("mlp.down_proj", layer.hidden), width),
            .epilogue = ending},
      projected_(layer.builder.activations(Activation::projected, width)),
      mixed_(layer.builder.activations(Activation::mixed, width)) {}

void GeluMlp::apply(const Pass& pass, const Tensor& input, const Tensor& output) const {
  const Tensor projected = projected_.first_rows(input.rows);
  const Tensor mixed = mixed_.first_rows(input.rows);
  gate_.apply(pass, input, mixed);
  up_.apply(pass, input, projected);
  pass.backend.multiply_add({.input = mixed, .factors = projected, .output = mixed});
  down_.apply(pass, mixed, output);
}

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
    const bool only_caches =
        use == BackboneUse::keys_and_values && index + 1 == shape.backbone.layers;
    BackboneLayer& built = layers_.emplace_back();
    built.attention = std::make_unique<AttentionBlock>(
        layer,
        AttentionConfig{.geometry = shape.heads, .rope = rope_, .takes_context = only_caches});
    if (!only_caches) {
      built.mlp.emplace(layer, shape.backbone.mlp_width,
                        layer.norm("post_attention_layernorm", hidden), Epilogue::add);
    }
  }
}

void PaliGemma::observe(const Pass& views, const Tensor& patches, const Pass& prefix) const {
  const Tensor features = tower_.forward(views, patches);
  embed(prefix);
  projector_.apply(views, features, residual_.first_rows(features.rows));
  run_layers(prefix);
}

void PaliGemma::extend(const Pass& pass) const {
  embed(pass);
  run_layers(pass);
}

void PaliGemma::embed(const Pass& pass) const {
  const Tensor stream = residual(pass);
  pass.backend.embed({.batch = pass.batch, .table = table_, .output = stream});
  pass.backend.multiply_add({.input = stream, .factors = text_scale_, .output = stream});
}

void PaliGemma::run_layers(const Pass& pass) const {
  const Tensor stream = residual(pass);
  for (const BackboneLayer& layer : layers_) {
    if (layer.mlp) {
      layer.attention->forward(pass, stream);
      layer.mlp->apply(pass, stream, stream);
    } else {
      layer.attention->append(pass, layer.attention->input_norm(), stream);
    }
  }
}

}  // namespace sloop
