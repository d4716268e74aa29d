#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// Qwen2 and Qwen2.5: Llama with biases on queries, keys and values, and optional windows.
std::unique_ptr<Network> build_qwen2(const Config& config, ModelBuilder& builder);

}  // namespace sloop
