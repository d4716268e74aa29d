#include "models/qwen2/qwen2.h"

#include "models/blocks/transformer.h"

namespace sloop {

std::unique_ptr<Network> build_qwen2(const Config& config, ModelBuilder& builder) {
  const DecoderConfig shape = read_decoder_config(config);
  const MlpConfig mlp = read_mlp_config(config);
  const std::vector<int> windows = read_layer_windows(config, shape.layers);
  AttentionConfig attention = read_attention_config(config, builder, RopeStyle::whole_head);
  attention.input_bias = true;
  return build_transformer(builder, shape, attention, mlp, windows);
}

}  // namespace sloop
