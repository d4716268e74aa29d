#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/model_files.h"
#include "ops/sample.h"

namespace sloop {

struct TemplateSource {
  std::string text;
  std::string name;  // Where it came from, for errors.
};

// What the small files of a checkpoint say about talking to it. Any of them may be absent.
struct ChatSettings {
  std::optional<TemplateSource> chat_template;
  std::optional<TemplateSource> tool_template;      // Takes over when there are tools.
  std::map<std::string, std::string> named_tokens;  // Such as "eos_token": "<|im_end|>".
  std::vector<int32_t> stop_tokens;                 // Those that are given by id.
  SamplingSettings sampling;
};

ChatSettings read_chat_settings(const ModelFiles& files);

}  // namespace sloop
