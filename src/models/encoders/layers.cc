#include "models/encoders/layers.h"

#include <fmt/core.h>

namespace sloop {
namespace {

// Queries, keys and values as one product.
Projection load_inputs(const Layer& layer, const SelfAttentionConfig& config) {
  const AttentionGeometry& geometry = config.geometry;
  if (config.inputs.size() == 1) {
    return load_dense(layer.builder, layer.module(config.inputs[0], geometry.input_width()),
                      layer.hidden);
  }
  const std::vector<Module> modules = {layer.module(config.inputs.at(0), geometry.query_width()),
                                       layer.module(config.inputs.at(1), geometry.kv_width()),
                                       layer.module(config.inputs.at(2), geometry.kv_width())};
  return load_joined(layer, modules, config.key_bias ? "" : modules[1].name);
}

}  // namespace

Projection load_joined(const Layer& layer, const std::vector<Module>& modules,
                       const std::string& unbiased) {
  std::vector<float> biases;
  for (const Module& module : modules) {
    const std::vector<float> part =
        module.name == unbiased
            ? std::vector<float>(module.rows)
            : layer.builder.read(module.name + ".bias", {module.rows}, {.deviation = 0.1F});
    biases.insert(biases.end(), part.begin(), part.end());
  }
  return {.weight = layer.builder.matrix(modules, layer.hidden),
          .bias = layer.builder.constant(biases)};
}

Norm load_layer_norm(ModelBuilder& builder, const std::string& module, int size, float epsilon) {
  // The first BERT checkpoints keep the names that TensorFlow gave them.
  const bool old =
      !builder.source().has(module + ".weight") && builder.source().has(module + ".gamma");
  const auto load = [&](const char* name, float mean) {
    return builder.constant(builder.read(module + name, {size}, {.mean = mean, .deviation = 0.1F}));
  };
  return {.weight = load(old ? ".gamma" : ".weight", 1),
          .epsilon = epsilon,
          .centered = true,
          .bias = load(old ? ".beta" : ".bias", 0)};
}

Projection load_dense(ModelBuilder& builder, const Module& module, int columns, Epilogue epilogue) {
  return {.weight = builder.matrix({module}, columns),
          .bias = builder.bias({module}),
          .epilogue = epilogue};
}

Tensor place_table(ModelBuilder& builder, const std::vector<float>& values, int columns) {
  // A constant lies in the back end's ordinary memory, so ops may write it too.
  return {.data = const_cast<float*>(builder.constant(values)),
          .type = ScalarType::f32,
          .rows = static_cast<int>(values.size() / columns),
          .columns = columns,
          .stride = columns};
}

Tensor place_floats(ModelBuilder& builder, int rows, int columns) {
  const int stride = round_up(columns, 8);
  Tensor floats =
      place_table(builder, std::vector<float>(static_cast<size_t>(rows) * stride), stride);
  floats.columns = columns;
  return floats;
}

Tensor load_table(ModelBuilder& builder, const Module& module, int columns) {
  return place_table(
      builder, builder.read(module.weight(), {module.rows, columns}, {.deviation = 0.1F}), columns);
}

void add_positions(const Pass& pass, const Tensor& table, int axis, const Tensor& residual) {
  pass.backend.gather_rows({.source = table,
                            .indices = RowIndices::positions(pass.batch, axis),
                            .mode = Gather::add,
                            .output = residual});
}

Epilogue read_gelu(const Config& config, const char* key, const char* fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "gelu" || name == "gelu_python") {
    return Epilogue::gelu;
  }
  if (name != "gelu_pytorch_tanh" && name != "gelu_new" && name != "gelu_fast") {
    config.refuse(key, "only gelu, gelu_new and gelu_pytorch_tanh are supported");
  }
  return Epilogue::gelu_tanh;
}

AttentionGeometry read_encoder_heads(const Config& config, const char* key, int hidden) {
  const int heads = config.integer(key, kHeadCountRange);
  if (hidden % (2 * heads) != 0 || hidden / heads > kMaxHeadSize) {
    config.refuse(
        key, fmt::format("must divide the width of {} into heads of an even size up to {}", hidden,
                         kMaxHeadSize));
  }
  return {.query_heads = heads, .kv_heads = heads, .head_size = hidden / heads};
}

BlockNorm::BlockNorm(const Layer& layer, const char* module, NormPlace place)
    : norm_(load_layer_norm(layer.builder, layer.prefix + module, layer.hidden,
                            layer.norm_style.epsilon)),
      place_(place) {
  if (place == NormPlace::before) {
    normalized_ = layer.builder.activations(Activation::normalized, layer.hidden);
  }
}

Tensor BlockNorm::enter(const Pass& pass, const Tensor& residual) const {
  if (place_ == NormPlace::after) {
    return residual;
  }
  const Tensor normalized = normalized_.first_rows(residual.rows);
  pass.backend.normalize({.input = residual, .norm = norm_, .output = normalized});
  return normalized;
}

void BlockNorm::leave(const Pass& pass, const Tensor& residual) const {
  if (place_ == NormPlace::after) {
    pass.backend.normalize({.input = residual, .norm = norm_, .output = residual});
  }
}

SelfAttentionBlock::SelfAttentionBlock(const Layer& layer, const SelfAttentionConfig& config)
    : geometry_(config.geometry),
      rope_(config.rope),
      cache_(layer.builder.declare_cache(geometry_)),
      norm_(layer, config.norm, config.place),
      input_(load_inputs(layer, config)),
      output_(load_dense(layer.builder, layer.module(config.output, layer.hidden),
                         geometry_.output_width(), Epilogue::add)),
      projected_(layer.builder.activations(Activation::projected, geometry_.input_width())),
      mixed_(layer.builder.activations(Activation::mixed, geometry_.output_width())) {}

void SelfAttentionBlock::forward(const Pass& pass, const Tensor& residual) const {
  const Tensor projected = projected_.first_rows(residual.rows);
  const Tensor mixed = mixed_.first_rows(residual.rows);
  input_.apply(pass, norm_.enter(pass, residual), projected);
  pass.backend.attention({.batch = pass.batch,
                          .geometry = geometry_,
                          .input = projected,
                          .rope = rope_,
                          .scale = geometry_.usual_scale(),
                          .cache = pass.caches.paged(cache_),
                          .output = mixed});
  output_.apply(pass, mixed, residual);
  norm_.leave(pass, residual);
}

FeedForwardBlock::FeedForwardBlock(const Layer& layer, const FeedForwardConfig& config)
    : norm_(layer, config.norm, config.place),
      up_(load_dense(layer.builder, layer.module(config.up, config.width), layer.hidden,
                     config.activation)),
      down_(load_dense(layer.builder, layer.module(config.down, layer.hidden), config.width,
                       Epilogue::add)),
      mixed_(layer.builder.activations(Activation::mixed, config.width)) {}

void FeedForwardBlock::forward(const Pass& pass, const Tensor& residual) const {
  const Tensor mixed = mixed_.first_rows(residual.rows);
  up_.apply(pass, norm_.enter(pass, residual), mixed);
  down_.apply(pass, mixed, residual);
  norm_.leave(pass, residual);
}

}  // namespace sloop
