#include "models/ministral3/ministral3.h"

#include <algorithm>

#include "models/blocks/transformer.h"

namespace sloop {

std::unique_ptr<Network> build_ministral3(const Config& config, ModelBuilder& builder) {
  const Config text = config.has("text_config") ? config.section("text_config") : config;
  if (text.flag("is_causal", config.flag("is_causal", true))) {
    text.refuse("is_causal", "of this architecture only bidirectional embedders are supported");
  }
  if (text.has("sliding_window")) {
    text.refuse("sliding_window", "only full attention is supported");
  }
  DecoderConfig shape = read_decoder_shape(text);
  AttentionConfig attention =
      read_attention_config(text, builder, RopeStyle::whole_head, /*usual_head_size=*/128);
  const Config rope = text.section(text.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  // transformers does not read this key, and so scales the sines and cosines regardless.
  if (!rope.flag("apply_yarn_scaling", true)) {
    attention.rope.amplitude = 1;
  }
  // Past the trained context, queries would have to grow with their position.
  if (rope.has("llama_4_scaling_beta")) {
    shape.context_tokens = std::min(
        shape.context_tokens, rope.integer("original_max_position_embeddings", kContextRange));
  }
  return build_transformer(builder, shape, attention, read_mlp_config(text), {});
}

}  // namespace sloop
