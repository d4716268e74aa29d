#include "models/qwen3/qwen3.h"

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"

namespace sloop {

std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder) {
  const DecoderConfig shape = read_decoder_config(config);
  const MlpConfig mlp = read_mlp_config(config);
  const std::vector<int> windows = read_layer_windows(config, shape.layers);
  AttentionConfig attention =
      read_attention_config(config, builder, RopeStyle::whole_head, /*usual_head_size=*/128);
  attention.head_norms = true;
  attention.input_bias = attention.output_bias = config.flag("attention_bias", false);

  auto decoder = std::make_unique<Decoder>(builder, shape);
  for (int index = 0; index < shape.layers; ++index) {
    const Layer layer = decoder->layer(builder, index);
    attention.geometry.window = windows[index];
    decoder->add<AttentionBlock>(layer, attention);
    decoder->add<MlpBlock>(layer, mlp);
  }
  return decoder;
}

}  // namespace sloop
