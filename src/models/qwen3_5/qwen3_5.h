#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// The hybrids Qwen3.5, 3.6 and 3.8: Gated DeltaNet, with gated attention in some layers, and either
// an MLP or a mixture of experts.
std::unique_ptr<Network> build_qwen3_5(const Config& config, ModelBuilder& builder);

}  // namespace sloop
