#pragma once

#include <memory>

#include "models/blocks/decoder.h"
#include "models/drafts/draft_network.h"

namespace sloop {

// A DFlash or DSpark draft model: a few Qwen3 layers that attend to features of the target's
// layers, and guess a whole block of tokens in one pass. The builder reads the draft model's
// tensors. Fails if the config is of another kind, or for another target.
std::unique_ptr<DraftNetwork> build_dflash(const Config& config, const Decoder& target,
                                           ModelBuilder& builder);

}  // namespace sloop
