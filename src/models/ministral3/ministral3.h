#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// The text model of Nemotron-3.5-Embed, from a mistral3 config or its text_config. It is not
// causal, so it runs only under an Encoder.
std::unique_ptr<Network> build_ministral3(const Config& config, ModelBuilder& builder);

}  // namespace sloop
