#pragma once

// What a client asks for and what it gets back, in no protocol's terms.

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/conversation.h"
#include "engine/request.h"

namespace sloop {

// How hard to think, from least to most.
enum class Effort : uint8_t { minimal, low, medium, high, xhigh, max };
inline constexpr std::array<std::string_view, 6> kEffortNames = {"minimal", "low",   "medium",
                                                                 "high",    "xhigh", "max"};

struct ChatInput {
  Conversation conversation;
  std::optional<Effort> effort;
  std::optional<int> thinking_budget;  // After so many tokens, the reasoning is closed.
};

// A text or tokens to be continued, with no template.
using RawPrompt = std::variant<std::string, std::vector<int32_t>>;

struct RawInput {
  std::vector<RawPrompt> prompts;
  bool echo = false;  // Each reply begins with its prompt.
};

struct CompletionRequest {
  std::variant<ChatInput, RawInput> input;
  int choices = 1;  // For each prompt. Choice i takes the seed + i.
  SamplingSettings sampling;
  std::vector<TokenValue> logit_bias;
  std::optional<int> max_tokens;          // Empty: until the context is full.
  std::vector<std::string> stop_strings;  // They apply to the answer, not to the reasoning.
  std::vector<int32_t> stop_tokens;       // Besides the model's own.
  bool ignore_end_of_text = false;        // The model's own stop tokens end nothing.
  std::optional<int> logprobs;            // If wanted: how many alternatives each token has.
};

struct ScoredToken {
  int32_t token = 0;
  std::string bytes;                      // What it adds to the text. Maybe part of a character.
  std::optional<TokenLogprobs> logprobs;  // The first token of a prompt has none.
};

enum class Ending : uint8_t { stop_token, stop_string, length };

// What is new in one reply. Its texts are valid UTF-8, and the reasoning came first.
struct ReplyDelta {
  int index = 0;  // The prompt's index * choices + the choice's.
  std::string reasoning;
  std::string text;
  std::vector<ScoredToken> tokens;  // Those of the text, if logprobs are wanted.
  std::optional<Ending> ending;     // In the reply's last delta.

  [[nodiscard]] bool empty() const {
    return reasoning.empty() && text.empty() && tokens.empty() && !ending;
  }
};

// A prompt counts once, however many choices it has.
struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;     // Part of prompt_tokens.
  int64_t generated_tokens = 0;  // With the stop token.
  int64_t reasoning_tokens = 0;  // Part of generated_tokens.
};

// Gets accepted(), any number of progress(), then finished() or failed(). The calls come from
// several threads, but never two at once.
class ReplyListener {
 public:
  virtual ~ReplyListener() = default;

  // `cancel` may be called at any time, from any thread. It leads to failed().
  virtual void accepted(int replies, std::function<void()> cancel) = 0;
  virtual void progress(ReplyDelta delta) = 0;
  virtual void finished(const Usage& usage) = 0;
  virtual void failed(const std::string& reason) = 0;
};

// Each protocol has its own words for this, on which clients shorten their history.
class PromptTooLong : public Error {
 public:
  PromptTooLong(size_t tokens, int context)
      : Error(fmt::format("the prompt has {} tokens, and the context holds {}", tokens, context)),
        prompt_tokens(tokens),
        context_tokens(context) {}

  size_t prompt_tokens;
  int context_tokens;
};

}  // namespace sloop
