#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// Qwen3: Llama with a norm on each query and key head, and optional windows.
std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder);

}  // namespace sloop
