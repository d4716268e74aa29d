#include "models/blocks/attention.h"

#include <fmt/core.h>

namespace sloop {

AttentionGeometry read_attention_heads(const Config& config, std::optional<int> usual_head_size) {
  const int query_heads = config.integer("num_attention_heads", kHeadCountRange);
  const int kv_heads = config.has("num_key_value_heads")
                           ? config.integer("num_key_value_heads", kHeadCountRange)
                           : query_heads;
  if (query_heads % kv_heads != 0) {
    config.refuse("num_key_value_heads",
                  fmt::format("must divide num_attention_heads, which is {}", query_heads));
  }

  const int hidden = config.integer("hidden_size", kHiddenRange);
  const int head_size = config.has("head_dim") ? config.integer("head_dim", {2, kMaxHeadSize})
                                               : usual_head_size.value_or(hidden / query_heads);
  if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    config.refuse(config.has("head_dim") ? "head_dim" : "hidden_size",
                  fmt::format("that gives heads of size {}, which must be even and from 2 to {}",
                              head_size, kMaxHeadSize));
  }
  return {.query_heads = query_heads, .kv_heads = kv_heads, .head_size = head_size};
}

AttentionConfig read_attention_config(const Config& config, ModelBuilder& builder,
                                      RopeStyle rope_style, std::optional<int> usual_head_size) {
  const AttentionGeometry heads = read_attention_heads(config, usual_head_size);
  return {.geometry = heads,
          .rope = read_rope_table(config, heads.head_size, rope_style).place(builder)};
}

int read_sliding_window(const Config& config) {
  const bool is_null = config.mentions("sliding_window") && !config.has("sliding_window");
  const bool enabled = config.flag("use_sliding_window", false) && !is_null;
  return enabled ? config.integer("sliding_window", kContextRange, 4096) : 0;
}

std::vector<int> read_layer_windows(const Config& config, int layers) {
  const int window = read_sliding_window(config);
  const bool enabled = window > 0;
  const std::vector<std::string> types = config.texts("layer_types", layers);

  std::vector<int> windows(layers);
  for (int index = 0; index < layers; ++index) {
    if (types.empty()) {
      const bool slides =
          enabled && index >= config.integer("max_window_layers", {0, kLayerRange.most}, 28);
      windows[index] = slides ? window : 0;
    } else if (enabled && types[index] == "sliding_attention") {
      windows[index] = window;
    } else if (types[index] != "full_attention") {
      config.refuse("layer_types", fmt::format("layer {} must be full_attention, or "
                                               "sliding_attention with use_sliding_window on",
                                               index));
    }
  }
  return windows;
}

AttentionBlock::AttentionBlock(const Layer& layer, const AttentionConfig& config)
    : geometry_(config.geometry),
      rope_(config.rope),
      scale_(config.scale.value_or(geometry_.usual_scale())),
      cache_(config.borrowed_cache ? *config.borrowed_cache
                                   : layer.builder.declare_cache(geometry_)) {
  ModelBuilder& builder = layer.builder;
  std::vector<Module> inputs;
  for (const std::string& name : config.inputs) {
    const int first_rows =
        config.inputs.size() == 1 ? geometry_.input_width() : geometry_.query_width();
    inputs.push_back(layer.module(config.module + "." + name,
                                  inputs.empty() ? first_rows : geometry_.kv_width()));
    if (geometry_.queries_only) {
      break;
    }
  }
  if (config.indexer) {
    indexer_.emplace(layer, config.module + ".indexer", *config.indexer, rope_);
    inputs.push_back(indexer_->input());
  }
  input_ = {.norm = layer.input_norm(config.norm),
            .weight = layer.reader(inputs),
            .bias = config.input_bias ? builder.bias(inputs) : nullptr};
  if (config.takes_context) {
    const std::vector<Module> later_inputs(inputs.begin() + 1, inputs.end());
    keys_and_values_ = {
        .weight = builder.matrix(later_inputs, layer.hidden, MatrixUse::mixer_input),
        .bias = config.input_bias ? builder.bias(later_inputs) : nullptr};
  }
  if (config.head_norms) {
    query_norm_ = layer.norm(config.module + ".q_norm", geometry_.head_size);
  }
  if (config.head_norms && !geometry_.queries_only) {
    key_norm_ = layer.norm(config.module + ".k_norm", geometry_.head_size);
  }
  if (config.value_norm && !geometry_.queries_only) {
    value_norm_ = {builder.constant(std::vector<float>(geometry_.head_size, 1)),
                   layer.norm_style.epsilon};
  }
  const Module output = layer.module(config.module + "." + config.output, layer.hidden);
  output_ = {layer, output, geometry_.output_width(), config.output_bias, config.output_norm};
  projected_ = builder.activations(
      Activation::projected, geometry_.input_width() + (indexer_ ? indexer_->input().rows : 0));
  mixed_ = builder.activations(Activation::mixed, geometry_.output_width());
}

Attention AttentionBlock::op(const Pass& pass, const Tensor& input) const {
  Batch batch = pass.batch;
  if (geometry_.fits_ring() && pass.caches.ring_table != nullptr) {
    batch.page_table = pass.caches.ring_table;
  }
  return {.batch = batch,
          .geometry = geometry_,
          .input = input,
          .query_norm = query_norm_,
          .key_norm = key_norm_,
          .value_norm = value_norm_,
          .rope = rope_,
          .scale = scale_,
          .cache = pass.caches.paged(cache_),
          .output = mixed_.first_rows(input.rows)};
}

void AttentionBlock::forward(const Pass& pass, const Tensor& residual) const {
  const Tensor projected = projected_.first_rows(residual.rows);
  Attention attention = op(pass, projected.first_columns(geometry_.input_width()));
  input_.apply(pass, residual, projected);
  if (indexer_) {
    attention.selection = indexer_->select(pass, projected);
  }
  pass.backend.attention(attention);
  output_.apply(pass, attention.output, residual);
}

void AttentionBlock::append(const Pass& pass, const Norm& norm, const Tensor& context) const {
  const Tensor projected =
      projected_.first_rows(context.rows).first_columns(keys_and_values_.weight->outputs());
  Attention attention = op(pass, projected.first_columns(2 * geometry_.kv_width()));
  attention.geometry.query_heads = 0;
  Projection projection = keys_and_values_;
  projection.norm = norm;
  projection.apply(pass, context, projected);
  if (indexer_) {
    indexer_->append(pass, projected);
  }
  pass.backend.attention(attention);
}

}  // namespace sloop
