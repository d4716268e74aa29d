#pragma once

#include <limits>
#include <memory>
#include <string>

#include "models/builder.h"
#include "models/config.h"

namespace sloop {

// Qwen3: Llama with a norm on each query and key head, and optional windows.
std::unique_ptr<Network> build_qwen3(const Config& config, ModelBuilder& builder);

// The same language model, beside a tower.
std::unique_ptr<Network> build_qwen3_vl(const Config& config, ModelBuilder& builder);

// The first layers of a language model, inside a larger network.
struct Qwen3Part {
  std::string root;  // See DecoderConfig.
  int most_layers = std::numeric_limits<int>::max();
};
// It has no head: a pass leaves Activation::residual as the last layer wrote it.
std::unique_ptr<Network> build_qwen3_vl_part(const Config& config, const Qwen3Part& part,
                                             ModelBuilder& builder);

std::unique_ptr<Network> build_qwen3_asr(const Config& config, ModelBuilder& builder);
// The section that has "text_config" and "audio_config". The first release nests them.
Config qwen3_asr_parts(const Config& config);

}  // namespace sloop
