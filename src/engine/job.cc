#include "engine/job.h"

#include <algorithm>

namespace sloop {

Transcript::Transcript(Request request, int context_tokens)
    : request_(std::move(request)),
      context_tokens_(context_tokens),
      tokens_(request_.prompt),
      budget_applies_(request_.budget.has_value()) {
  if (request_.constraint) {
    constraint_.emplace(request_.constraint, request_.stop_tokens);
  }
}

std::optional<int32_t> Transcript::forced_token() const {
  const int over = budget_applies_ ? reply_size() - request_.budget->tokens : -1;
  if (over < 0 || over >= std::ssize(request_.budget->closing)) {
    return std::nullopt;
  }
  return request_.budget->closing[over];
}

Feed Transcript::feed(Sequence& sequence, int count) {
  const int start = sequence.length();
  gives_token_ = start + count == std::ssize(tokens_);
  const bool scored = request_.prompt_logprobs && start < prompt_size();

  targets_.clear();
  if (scored) {
    const auto next = prompt().subspan(start + 1, gives_token_ ? count - 1 : count);
    targets_.assign(next.begin(), next.end());
  }
  if (const std::optional<int32_t> forced = forced_token(); forced && gives_token_) {
    targets_.push_back(*forced);
  }

  Feed feed{.sequence = &sequence, .tokens = tokens().subspan(start, count), .targets = targets_};
  if (scored || gives_token_) {
    feed.outputs = scored ? count : 1;
    feed.bias = request_.logit_bias;
    feed.alternatives = scored ? request_.logprobs.value_or(0) : request_.logprobs;
  }
  if (gives_token_ && constraint_) {
    feed.constraint = &*constraint_;
  }
  return feed;
}

void Transcript::accept(std::optional<int32_t> draw, std::vector<TokenLogprobs> logprobs,
                        Event& event) {
  if (gives_token_ && request_.max_tokens == 0) {
    event.finish = {.reason = FinishReason::max_tokens};
  } else if (gives_token_) {
    if (draw) {
      drawn_.push_back(*draw);
    }
    append(draw ? *draw : targets_.back(), draw.has_value(), logprobs, event);
  }
  if (gives_token_ && !logprobs.empty()) {
    logprobs.pop_back();
  }
  event.prompt_logprobs = std::move(logprobs);
}

void Transcript::append(int32_t token, bool drawn, std::vector<TokenLogprobs>& logprobs,
                        Event& event) {
  const bool stops = std::ranges::count(request_.stop_tokens, token) > 0;
  if (constraint_ && !stops) {
    constraint_->follow(token, drawn);
  }
  if (constraint_ && constraint_->error()) {
    event.finish = {.reason = FinishReason::failed, .error = *constraint_->error()};
    return;
  }
  if (stops) {
    event.finish = {.reason = FinishReason::stop_token, .stop_token = token};
    return;
  }
  if (budget_applies_ && reply_size() < request_.budget->tokens &&
      token == request_.budget->end_token) {
    budget_applies_ = false;
  }
  tokens_.push_back(token);
  event.tokens.push_back(token);
  if (request_.logprobs) {
    event.logprobs.push_back(std::move(logprobs.back()));
  }
  if (reply_size() == request_.max_tokens) {
    event.finish = {.reason = FinishReason::max_tokens};
  } else if (std::ssize(tokens_) > context_tokens_) {
    event.finish = {.reason = FinishReason::context_full};
  }
}

}  // namespace sloop
