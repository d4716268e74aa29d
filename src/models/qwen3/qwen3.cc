#include "models/qwen3/qwen3.h"

#include "models/blocks/transformer.h"

namespace sloop {

std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder) {
  const DecoderConfig shape = read_decoder_config(config);
  const MlpConfig mlp = read_mlp_config(config);
  const std::vector<int> windows = read_layer_windows(config, shape.layers);
  AttentionConfig attention =
      read_attention_config(config, builder, RopeStyle::whole_head, /*usual_head_size=*/128);
  attention.head_norms = true;
  attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
  return build_transformer(builder, shape, attention, mlp, windows);
}

}  // namespace sloop
