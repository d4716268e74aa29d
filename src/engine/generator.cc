#include "engine/generator.h"

#include <algorithm>
#include <array>

#include "engine/stopwatch.h"

namespace sloop {

GenerationResult Generator::generate(const GenerationRequest& request) {
  check_prompt(request.prompt, runner_.model(), runner_.options());
  const Stopwatch prompt_time;
  keep_shared_prefix(request.prompt);
  GenerationResult result{.reused_tokens = sequence_.length()};
  sequence_.start_sampling(request.sampling, request.prompt);
  const std::optional<int32_t> first_token = prefill(request);
  result.prompt_seconds = prompt_time.seconds();

  if (first_token) {
    const Stopwatch decode_time;
    result.finish = decode(request, *first_token, result);
    result.decode_seconds = decode_time.seconds();
  }
  return result;
}

void Generator::keep_shared_prefix(std::span<const int32_t> prompt) {
  // The last token must run in any case, for its logits.
  const auto reusable = prompt.first(prompt.size() - 1);
  const auto shared = std::ranges::mismatch(cached_, reusable).in1 - cached_.begin();
  sequence_.truncate(static_cast<int>(shared));
  cached_.resize(sequence_.length());
}

void Generator::launch(RowRole role, std::span<const int32_t> tokens, int outputs) {
  runner_.launch(role, std::array{Feed{&sequence_, tokens, outputs}});
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
}

std::optional<int32_t> Generator::prefill(const GenerationRequest& request) {
  const auto total = static_cast<int>(request.prompt.size());
  std::vector<int32_t> sampled;
  while (sampled.empty()) {
    const int done = sequence_.length();
    if (request.on_prompt_progress && !request.on_prompt_progress(done, total)) {
      return std::nullopt;
    }
    const int count = Runner::chunk_size(sequence_, total - done, runner_.options().prompt_rows);
    launch(RowRole::prompt, std::span(request.prompt).subspan(done, count),
           done + count == total ? 1 : 0);
    sampled = runner_.collect();
  }
  return sampled.front();
}

FinishReason Generator::decode(const GenerationRequest& request, int32_t token,
                               GenerationResult& result) {
  while (std::ranges::count(request.stop_tokens, token) == 0) {
    result.tokens.push_back(token);
    const bool enough = std::ssize(result.tokens) == request.max_tokens;
    const bool full = sequence_.length() == runner_.options().context_tokens;
    // The device works on the next token while the caller deals with this one.
    if (!enough && !full) {
      launch(RowRole::generated, std::span(&token, 1), 1);
    }
    if (request.on_token && !request.on_token(token)) {
      return FinishReason::cancelled;
    }
    if (enough || full) {
      return enough ? FinishReason::max_tokens : FinishReason::context_full;
    }
    token = runner_.collect().front();
    ++result.decode_steps;
  }
  return FinishReason::stop_token;
}

}  // namespace sloop
