#include "models/blocks/transformer.h"

namespace sloop {

std::unique_ptr<Network> build_transformer(ModelBuilder& builder, const DecoderConfig& shape,
                                           AttentionConfig attention, const MlpConfig& mlp,
                                           std::span<const int> windows) {
  auto decoder = std::make_unique<Decoder>(builder, shape);
  for (int index = 0; index < shape.layers; ++index) {
    const Layer layer = decoder->layer(builder, index);
    attention.geometry.window = windows.empty() ? 0 : windows[index];
    decoder->add<AttentionBlock>(layer, attention);
    decoder->add<MlpBlock>(layer, mlp);
  }
  return decoder;
}

}  // namespace sloop
