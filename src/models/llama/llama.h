#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// Llama and its plain descendants, such as MiniCPM5 and SmolLM2.
std::unique_ptr<Network> build_llama(const Config& config, ModelBuilder& builder);

}  // namespace sloop
