#include "models/pi05/pi05.h"

namespace sloop {
namespace {

constexpr const char* kAttentionNorm = "input_layernorm";
constexpr const char* kMlpNorm = "post_attention_layernorm";

}  // namespace

Modulations compute_modulations(const Pi05Shape& shape, const TimeConditions& conditions) {
  Modulations modulations;
  const auto add = [&](const std::string& norm) {
    modulations[norm] = conditions.modulations(norm);
  };
  for (int index = 0; index < shape.expert.layers; ++index) {
    add(shape.expert.layer_prefix(index) + kAttentionNorm);
    add(shape.expert.layer_prefix(index) + kMlpNorm);
  }
  add(shape.expert.prefix + "norm");
  return modulations;
}

AdaptiveNorm::AdaptiveNorm(ModelBuilder& builder,
                           const std::vector<std::vector<float>>& modulations) {
  const auto width = static_cast<int>(modulations.at(0).size() / 3);
  for (const std::vector<float>& values : modulations) {
    const auto shifts = values.begin() + width;
    const auto gates = shifts + width;
    std::vector<float> gains(values.begin(), shifts);
    for (float& gain : gains) {
      gain += 1;
    }
    norms_.push_back({.weight = builder.constant(gains),
                      .epsilon = kGemmaNorm.epsilon,
                      .bias = builder.constant(std::vector(shifts, gates))});
    gates_.push_back(builder.constant(std::vector(gates, values.end())));
  }
}

Projection AdaptiveNorm::entering(int time, Projection projection) const {
  projection.norm = norms_.at(time);
  return projection;
}

Projection AdaptiveNorm::leaving(int time, Projection projection) const {
  projection.gains = gates_.at(time);
  return projection;
}

ExpertLayer::ExpertLayer(const Layer& layer, const Pi05Shape& shape, const Modulations& modulations,
                         const Rope& rope)
    : heads_(shape.heads),
      rope_(rope),
      cache_(shape.vision.stack.layers + layer.index),
      attention_norm_(layer.builder, modulations.at(layer.prefix + kAttentionNorm)),
      input_{.weight = layer.reader({layer.module("self_attn.q_proj", heads_.query_width()),
                                     layer.module("self_attn.k_proj", heads_.kv_width()),
                                     layer.module("self_attn.v_proj", heads_.kv_width())})},
      output_{.weight = layer.writer(layer.module("self_attn.o_proj", layer.hidden),
                                     heads_.output_width()),
              .epilogue = Epilogue::add},
      mlp_norm_(layer.builder, modulations.at(layer.prefix + kMlpNorm)),
      gate_and_up_{.weight = layer.reader({layer.module("mlp.gate_proj", shape.expert.mlp_width),
                                           layer.module("mlp.up_proj", shape.expert.mlp_width)},
                                          MatrixUse::gated_projection),
                   .epilogue = Epilogue::gelu_gate},
      down_{.weight =
                layer.writer(layer.module("mlp.down_proj", layer.hidden), shape.expert.mlp_width),
            .epilogue = Epilogue::add},
      projected_(layer.builder.activations(Activation::projected, heads_.input_width())),
      mixed_(layer.builder.activations(Activation::mixed, heads_.output_width())),
      activated_(layer.builder.activations(Activation::mixed, shape.expert.mlp_width)) {}

void ExpertLayer::forward(const Pass& pass, int time, const Tensor& residual) const {
  const Tensor projected = projected_.first_rows(residual.rows);
  const Tensor mixed = mixed_.first_rows(residual.rows);
  const Tensor activated = activated_.first_rows(residual.rows);
  attention_norm_.entering(time, input_).apply(pass, residual, projected);
  pass.backend.attention({.batch = pass.batch,
                          .geometry = heads_,
                          .input = projected,
                          .rope = rope_,
                          .scale = heads_.usual_scale(),
                          .cache = pass.caches.paged(cache_),
                          .output = mixed});
  attention_norm_.leaving(time, output_).apply(pass, mixed, residual);
  mlp_norm_.entering(time, gate_and_up_).apply(pass, residual, activated);
  mlp_norm_.leaving(time, down_).apply(pass, activated, residual);
}

Pi05::Pi05(const Pi05Shape& shape, const Modulations& modulations, ModelBuilder& builder)
    : backbone_(shape, BackboneUse::keys_and_values, builder),
      action_input_(load_dense(builder, {shape.root + "action_in_proj", shape.expert.hidden},
                               shape.action_width)),
      final_norm_(builder, modulations.at(shape.expert.prefix + "norm")),
      action_output_(load_dense(builder, {shape.root + "action_out_proj", shape.action_width},
                                shape.expert.hidden)),
      action_residual_(builder.activations(Activation::residual, shape.expert.hidden)),
      rounded_actions_(builder.activations(Activation::mixed, shape.action_width)) {
  for (int index = 0; index < shape.expert.layers; ++index) {
    expert_.emplace_back(shape.expert.layer(builder, index, kGemmaNorm), shape, modulations,
                         backbone_.rope());
  }
}

void Pi05::observe(const Pass& views, const Tensor& patches, const Pass& prefix) const {
  backbone_.observe(views, patches, prefix);
}

void Pi05::predict(const Pass& pass, int time, const Tensor& actions,
                   const Tensor& velocity) const {
  const Tensor rounded = rounded_actions_.first_rows(actions.rows);
  const Tensor residual = action_residual_.first_rows(actions.rows);
  pass.backend.multiply_add({.input = actions, .output = rounded});
  action_input_.apply(pass, rounded, residual);
  for (const ExpertLayer& layer : expert_) {
    layer.forward(pass, time, residual);
  }
  final_norm_.entering(time, action_output_).apply(pass, residual, velocity);
}

}  // namespace sloop
