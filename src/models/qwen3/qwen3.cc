#include "models/qwen3/qwen3.h"

#include <algorithm>

#include "models/blocks/transformer.h"

namespace sloop {
namespace {

// `text` is the language model's section of `config`, or all of it.
std::unique_ptr<Network> build_text(const Config& config, const Config& text, RopeStyle rope_style,
                                    ModelBuilder& builder, const Qwen3Part& part = {}) {
  DecoderConfig shape = read_decoder_config(text);
  shape.root = part.root;
  shape.tied = config.flag("tie_word_embeddings", shape.tied);
  const MlpConfig mlp = read_mlp_config(text);
  const std::vector<int> windows = read_layer_windows(text, shape.layers);
  shape.layers = std::min(shape.layers, part.most_layers);
  AttentionConfig attention =
      read_attention_config(text, builder, rope_style, /*usual_head_size=*/128);
  attention.head_norms = true;
  attention.input_bias = attention.output_bias = text.flag("attention_bias", false);
  return build_transformer(builder, shape, attention, mlp, windows);
}

}  // namespace

std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder) {
  return build_text(config, config, RopeStyle::whole_head, builder);
}

std::unique_ptr<Network> build_qwen3_vl(const Config& config, ModelBuilder& builder) {
  return build_text(config, config.section("text_config"), RopeStyle::whole_interleaved, builder);
}

std::unique_ptr<Network> build_qwen3_vl_part(const Config& config, const Qwen3Part& part,
                                             ModelBuilder& builder) {
  builder.omit_head();
  return build_text(config, config.section("text_config"), RopeStyle::whole_interleaved, builder,
                    part);
}

std::unique_ptr<Network> build_qwen3_asr(const Config& config, ModelBuilder& builder) {
  const Config parts = qwen3_asr_parts(config);
  return build_text(parts, parts.section("text_config"), RopeStyle::whole_head, builder);
}

Config qwen3_asr_parts(const Config& config) {
  return config.has("thinker_config") ? config.section("thinker_config") : config;
}

}  // namespace sloop
