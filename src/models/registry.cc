#include "models/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "models/gemma4/gemma4.h"
#include "models/gemma4/vision_tower.h"
#include "models/llama/llama.h"
#include "models/ministral3/ministral3.h"
#include "models/nemotron_h/nemotron_h.h"
#include "models/phi3/phi3.h"
#include "models/qwen2/qwen2.h"
#include "models/qwen3/qwen3.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/qwen3_asr/audio_tower.h"
#include "models/qwen3_moe/qwen3_moe.h"
#include "models/qwen4_exp/qwen4_exp.h"
#include "models/qwen_vision/qwen_vision.h"

namespace sloop {
namespace {

// clang-format off
constexpr std::array kFamilies = {
    Family{"gemma4", build_gemma4, open_gemma4_vision},
    Family{"gemma4_text", build_gemma4},
    Family{"llama", build_llama},
    Family{"nemotron_h", build_nemotron_h},
    Family{"phi3", build_phi3},
    Family{"qwen2", build_qwen2},
    Family{"qwen3", build_qwen3},
    Family{"qwen3_5", build_qwen3_5, open_qwen_vision},
    Family{"qwen3_5_moe", build_qwen3_5, open_qwen_vision},
    Family{"qwen3_5_moe_text", build_qwen3_5},
    Family{"qwen3_5_text", build_qwen3_5},
    Family{"qwen3_asr", build_qwen3_asr, open_audio_tower},
    Family{"qwen3_moe", build_qwen3_moe},
    Family{"qwen3_vl", build_qwen3_vl, open_qwen_vision},
    Family{"qwen4_exp", build_qwen4_exp, open_qwen_vision},
    Family{"qwen4_exp_text", build_qwen4_exp},
};

// These attend both ways, and so cannot generate.
constexpr std::array kBidirectionalFamilies = {
    Family{"ministral3", build_ministral3},
    Family{"mistral3", build_ministral3},
};
// clang-format on

}  // namespace

Family find_family(const Config& config) {
  const std::string model_type = config.text("model_type", "");
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      return family;
    }
    known.push_back(family.model_type);
  }
  config.refuse("model_type",
                fmt::format("the known architectures are {}", fmt::join(known, ", ")));
}

Family find_encoding_family(const Config& config) {
  const auto* found =
      std::ranges::find(kBidirectionalFamilies, config.text("model_type", ""), &Family::model_type);
  return found != kBidirectionalFamilies.end() ? *found : find_family(config);
}

}  // namespace sloop
