#pragma once

// What goes into the Engine, and what comes out.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/constraint.h"
#include "engine/speculation/options.h"
#include "models/media.h"
#include "ops/logprobs.h"
#include "ops/sample.h"

namespace sloop {

using RequestId = uint64_t;

// If a reply has `tokens` tokens and `end_token` is not among them, `closing` is written next.
struct TokenBudget {
  int tokens = 0;
  int32_t end_token = 0;
  std::vector<int32_t> closing;
};

struct Request {
  uint64_t tag = 0;  // The caller's own. Each event carries it back.
  std::vector<int32_t> prompt;
  std::vector<MediaSpan> media;  // In order. They come from the model's own tower.
  // Lengths of the prompt's prefixes that a later prompt is likely to share, such as the end of
  // each message. In any order. The end of the prompt needs no mention.
  std::vector<int> turn_ends;
  SamplingSettings sampling;
  std::vector<TokenValue> logit_bias;
  std::vector<int32_t> stop_tokens;  // Empty: the reply runs to its limit.
  std::optional<int> max_tokens;     // Empty: until the context is full. 0: only the prompt runs.
  std::optional<TokenBudget> budget;
  std::shared_ptr<Constraint> constraint;  // This request's own, or null.
  // Whether each token comes with its log probability, and with how many of the likeliest.
  std::optional<int> logprobs;
  bool prompt_logprobs = false;  // The prompt's tokens too. It then reuses nothing from the cache.
};

// From the model's own distribution, before bias, penalties and temperature.
struct TokenLogprobs {
  TokenValue chosen;
  std::vector<TokenValue> likeliest;  // Best first.
};

enum class FinishReason : uint8_t { stop_token, max_tokens, context_full, cancelled, failed };

struct Finish {
  FinishReason reason = FinishReason::cancelled;
  std::string error;         // If it failed.
  int32_t stop_token = -1;   // If one ended it. It is in no event's `tokens`.
  int generated_tokens = 0;  // Without the stop token.
  // Both from submission. The first is 0 if no token was drawn.
  double first_token_seconds = 0;
  double total_seconds = 0;
  DraftCounts drafts;
};

// What is new about one request. Its last event, and no other, has `finish`.
struct Event {
  uint64_t tag = 0;
  int cached_tokens = 0;  // Of the prompt, those that it did not have to run.
  int prompt_done = 0;    // Of the prompt, those that are cached or have run.
  // One for each token of the prompt but the first. All come before or with the first of `tokens`.
  std::vector<TokenLogprobs> prompt_logprobs;
  std::vector<int32_t> tokens;
  std::vector<TokenLogprobs> logprobs;  // One for each of `tokens`, if they were asked for.
  std::optional<Finish> finish;
};

// Why a request was not accepted.
class Refusal : public Error {
 public:
  enum class Cause : uint8_t {
    invalid,
    too_long,    // The prompt is longer than the context.
    queue_full,  // Worth another try later.
    closed,      // The engine is draining, or has failed.
  };

  Refusal(Cause cause, const std::string& message) : Error(message), cause_(cause) {}

  [[nodiscard]] Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

template <typename... Arguments>
[[noreturn]] void refuse(Refusal::Cause cause, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) {
  throw Refusal(cause, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace sloop
