#include "models/llama/llama.h"

#include "models/blocks/transformer.h"

namespace sloop {

std::unique_ptr<Network> build_llama(const Config& config, ModelBuilder& builder) {
  const DecoderConfig shape = read_decoder_config(config);
  const MlpConfig mlp = read_mlp_config(config);
  AttentionConfig attention = read_attention_config(config, builder, RopeStyle::whole_head);
  attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
  return build_transformer(builder, shape, attention, mlp);
}

}  // namespace sloop
