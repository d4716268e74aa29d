#pragma once

#include <memory>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// Qwen3: Llama with a norm on each query and key head, and optional windows.
std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder);

// The same language model, beside a tower.
std::unique_ptr<Network> build_qwen3_vl(const Config& config, ModelBuilder& builder);
std::unique_ptr<Network> build_qwen3_asr(const Config& config, ModelBuilder& builder);
// The section that has "text_config" and "audio_config". The first release nests them.
Config qwen3_asr_parts(const Config& config);

}  // namespace sloop
