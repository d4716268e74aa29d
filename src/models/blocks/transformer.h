#pragma once

#include <memory>
#include <span>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"

namespace sloop {

// A decoder whose every layer is attention and then an MLP. `windows` has AttentionGeometry::window
// for each layer, or is empty if none slides.
std::unique_ptr<Network> build_transformer(ModelBuilder& builder, const DecoderConfig& shape,
                                           AttentionConfig attention, const MlpConfig& mlp,
                                           std::span<const int> windows = {});

}  // namespace sloop
