#include "engine/request_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "models/model.h"

namespace sloop {
namespace {

constexpr Refusal::Cause kInvalid = Refusal::Cause::invalid;
constexpr double kAny = std::numeric_limits<float>::max();

void check_range(const char* name, double value, double least, double most) {
  if (std::isnan(value) || value < least || value > most) {
    refuse(kInvalid, "{} cannot be {}", name, value);
  }
}

void check_sampling(const SamplingSettings& sampling) {
  check_range("temperature", sampling.temperature, 0, kAny);
  check_range("top_k", sampling.top_k, 0, kAny);
  check_range("top_p", sampling.top_p, 0, 1);
  check_range("min_p", sampling.min_p, 0, 1);
  check_range("presence_penalty", sampling.presence_penalty, -kAny, kAny);
  check_range("frequency_penalty", sampling.frequency_penalty, -kAny, kAny);
  check_range("repetition_penalty", sampling.repetition_penalty, std::numeric_limits<float>::min(),
              kAny);
}

void check_bias(std::span<const TokenValue> bias, int vocabulary) {
  constexpr size_t kMostEntries =
      1024;  // Every step uploads them again, at every request's expense.
  if (bias.size() > kMostEntries) {
    refuse(kInvalid, "logit_bias has {} entries, and the limit is {}", bias.size(), kMostEntries);
  }
  std::vector<int32_t> tokens;
  for (const TokenValue& entry : bias) {
    check_range("a value of logit_bias", entry.value, -kAny, kAny);
    tokens.push_back(entry.token);
  }
  check_tokens(tokens, vocabulary);
  std::ranges::sort(tokens);
  if (const auto twice = std::ranges::adjacent_find(tokens); twice != tokens.end()) {
    refuse(kInvalid, "logit_bias names token id {} twice", *twice);
  }
}

}  // namespace

void check_tokens(std::span<const int32_t> tokens, int vocabulary) {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary) {
      refuse(kInvalid, "token id {} is outside this model's vocabulary of {}", token, vocabulary);
    }
  }
}

void check_prompt(std::span<const int32_t> prompt, const Model& model,
                  const EngineOptions& options) {
  if (prompt.empty()) {
    refuse(kInvalid, "the prompt has no tokens");
  }
  if (std::ssize(prompt) > options.context_tokens) {
    refuse(Refusal::Cause::too_long, "the prompt has {} tokens, but the context holds {}",
           prompt.size(), options.context_tokens);
  }
  check_tokens(prompt, model.info().vocabulary);
}

void check_request(const Request& request, const Model& model, const EngineOptions& options) {
  check_prompt(request.prompt, model, options);
  if (!request.media.empty() && model.tower() == nullptr) {
    refuse(kInvalid, "the prompt has media, and the model has no tower for them");
  }
  check_sampling(request.sampling);
  check_bias(request.logit_bias, options.usable_vocabulary);
  check_range("max_tokens", request.max_tokens.value_or(0), 0, kAny);
  check_range("the number of top logprobs", request.logprobs.value_or(0), 0, kMaxAlternatives);
  if (request.budget) {
    check_range("a budget of tokens", request.budget->tokens, 0, kAny);
    check_tokens(request.budget->closing, options.usable_vocabulary);
  }
  if ((request.logprobs || request.prompt_logprobs) && !options.logprobs) {
    refuse(kInvalid, "this engine's memory was planned without logprobs");
  }
  if (request.prompt_logprobs) {
    check_tokens(request.prompt, options.usable_vocabulary);
  }
}

}  // namespace sloop
