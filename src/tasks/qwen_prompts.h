#pragma once

// Words that models built on Qwen were trained with. A change of one character changes their
// scores.

#include <string>
#include <string_view>

namespace sloop {

inline constexpr std::string_view kSearchInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

// What comes before a user's turn, and after it with thinking off.
inline std::string open_user_turn(std::string_view system) {
  return "<|im_start|>system\n" + std::string(system) + "<|im_end|>\n<|im_start|>user\n";
}
inline constexpr std::string_view kCloseUserTurn =
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

}  // namespace sloop
