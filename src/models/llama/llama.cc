#include "models/llama/llama.h"

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"

namespace sloop {

std::unique_ptr<Network> build_llama(const Config& config, ModelBuilder& builder) {
  const DecoderConfig shape = read_decoder_config(config);
  const MlpConfig mlp = read_mlp_config(config);
  AttentionConfig attention = read_attention_config(config, builder, RopeStyle::whole_head);
  attention.input_bias = attention.output_bias = config.flag("attention_bias", false);

  auto decoder = std::make_unique<Decoder>(builder, shape);
  for (int index = 0; index < shape.layers; ++index) {
    const Layer layer = decoder->layer(builder, index);
    decoder->add<AttentionBlock>(layer, attention);
    decoder->add<MlpBlock>(layer, mlp);
  }
  return decoder;
}

}  // namespace sloop
