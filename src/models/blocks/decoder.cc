#include "models/blocks/decoder.h"

#include <fmt/core.h>

#include "models/blocks/rope.h"
#include "ops/rowwise.h"

namespace sloop {
namespace {

// Text-only models, models with a vision tower, and exports of either, name their tensors apart.
std::string find_prefix(const WeightSource& source, const DecoderConfig& config) {
  const std::string& root = config.root;
  for (const std::string prefix : {"model.", "model.language_model.", "language_model.",
                                   "language_model.model.", "thinker.model.", "backbone.", ""}) {
    if (source.has(root + prefix + config.table + ".weight") ||
        source.has(root + prefix + "layers.0.input_layernorm.weight")) {
      return root + prefix;
    }
  }
  return root + "model.";
}

}  // namespace

DecoderConfig read_decoder_config(const Config& config) {
  if (!config.flag("is_causal", true)) {
    config.refuse("is_causal", "only causal models are supported");
  }
  return read_decoder_shape(config);
}

DecoderConfig read_decoder_shape(const Config& config) {
  return {.layers = config.integer("num_hidden_layers", kLayerRange),
          .hidden = config.integer("hidden_size", kHiddenRange),
          .vocabulary = config.integer("vocab_size", kVocabularyRange),
          .context_tokens = read_context_tokens(config),
          .norm_style = {.epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6))},
          .tied = config.flag("tie_word_embeddings", false)};
}

Decoder::Decoder(ModelBuilder& builder, const DecoderConfig& config)
    : config_(config), prefix_(find_prefix(builder.source(), config)), layers_(config.layers) {
  const WeightSource& source = builder.source();
  const Module head{prefix_.starts_with("thinker.") ? "thinker.lm_head" : config.root + "lm_head",
                    config.vocabulary};
  Module table{prefix_ + config.table, config.vocabulary};
  // As in transformers, a tied pair may be stored under either name. And where a fine-tune has
  // trained the two apart but left the config as it was, the files win.
  if (config.tied && !source.has(table.weight()) && source.has(head.weight())) {
    table = head;
  }
  const bool tied = config.tied && !source.differ(head.weight(), table.weight());
  head_module_ = tied ? table : head;
  embedding_ = builder.matrix({table}, config.hidden,
                              tied ? MatrixUse::tied_embedding : MatrixUse::embedding);
  if (config.final_norm != nullptr) {
    head_.norm = load_norm(builder, prefix_ + config.final_norm, config.hidden, config.norm_style);
  }
  residual_ = builder.activations(Activation::residual, config.hidden);
  if (!builder.wants_head()) {
    return;
  }
  head_.weight = tied ? embedding_ : builder.matrix({head}, config.hidden, MatrixUse::head);
  selected_ = builder.activations(Activation::selected, config.hidden);
  logits_ = builder.activations(Activation::logits, config.vocabulary);
}

Layer Decoder::layer(ModelBuilder& builder, int index) const {
  return {.builder = builder,
          .prefix = fmt::format("{}layers.{}.", prefix_, index),
          .hidden = config_.hidden,
          .norm_style = config_.norm_style,
          .index = index};
}

void Decoder::embed(const Pass& pass, const Tensor& output) const {
  pass.backend.embed({.batch = pass.batch,
                      .table = embedding_,
                      .output = output,
                      .scale = config_.embedding_scale});
}

void Decoder::read_out(const Pass& pass, const Norm& final_norm) const {
  const BatchShape& shape = pass.batch.shape;
  const Tensor selected = selected_.first_rows(shape.outputs);
  pass.backend.select_outputs(
      {.batch = pass.batch, .input = residual(shape.rows), .output = selected});
  Projection head = head_;
  head.norm = final_norm;
  measure_input(pass, head.weight, head.norm, selected);
  // Few rows reach the head, so even a prompt's take the kernels that are made for few.
  head.apply(pass.backend, RowRole::generated, selected, logits(shape.outputs));
  if (config_.logit_cap > 0) {
    pass.backend.apply_curve({.input = logits(shape.outputs),
                              .curve = Curve::soft_cap,
                              .bounds = {.most = config_.logit_cap},
                              .output = logits(shape.outputs)});
  }
}

void Decoder::forward(const Pass& pass) const {
  const Tensor stream = residual(pass.batch.shape.rows);
  const auto after = [&](int layers) {
    if (pass.media != nullptr && layers < std::ssize(pass.media->levels)) {
      pass.backend.gather_rows({.source = pass.media->levels[layers],
                                .indices = {.data = pass.media->indices},
                                .mode = layers == 0 ? Gather::sum : Gather::add,
                                .output = stream});
    }
    if (pass.follower != nullptr) {
      pass.follower->tap(pass, layers, stream);
    }
  };
  embed(pass, stream);
  after(0);
  const bool only_caches = pass.batch.shape.outputs == 0 && head_.weight != nullptr &&
                           pass.follower == nullptr && pass.meter == nullptr;
  const int depth = config_.layers - (only_caches ? config_.cacheless_layers : 0);
  for (int index = 0; index < depth; ++index) {
    for (const auto& block : layers_[index]) {
      block->forward(pass, stream);
    }
    after(index + 1);
  }
  if (pass.follower != nullptr) {
    pass.follower->follow(pass);
  }
  if (pass.batch.shape.outputs > 0 && head_.weight != nullptr) {
    read_out(pass, head_.norm);
  }
}

}  // namespace sloop
