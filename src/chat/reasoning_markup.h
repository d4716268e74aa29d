#pragma once

#include <string_view>

namespace sloop {

// A model's reasoning is: open label \n REASONING \n close gap.
struct ReasoningMarkup {
  std::string_view open;
  std::string_view label;
  std::string_view close;
  std::string_view gap;
};

inline constexpr ReasoningMarkup kThinkTags = {"<think>", "", "</think>", "\n\n"};
// Gemma 4's.
inline constexpr ReasoningMarkup kThoughtChannel = {"<|channel>", "thought", "<channel|>", ""};

}  // namespace sloop
