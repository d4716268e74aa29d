#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/runner.h"

namespace sloop {

struct GenerationRequest {
  std::vector<int32_t> prompt;
  SamplingSettings sampling;
  std::vector<int32_t> stop_tokens;
  int max_tokens = 0;  // 0: until the context is full.
  // Each may be empty, and cancels the request by returning false.
  std::function<bool(int done, int total)> on_prompt_progress;  // Before each chunk.
  std::function<bool(int32_t token)> on_token;                  // Never gets a stop token.
};

enum class FinishReason : uint8_t { stop_token, max_tokens, context_full, cancelled };

struct GenerationResult {
  FinishReason finish = FinishReason::cancelled;
  std::vector<int32_t> tokens;  // Without the stop token.
  int reused_tokens = 0;        // Those of the prompt that were already cached.
  double prompt_seconds = 0;    // Through to the first token.
  int decode_steps = 0;         // Each gave one token after the first.
  double decode_seconds = 0;
};

// Answers one request at a time, and keeps its caches for a next prompt that begins alike.
class Generator {
 public:
  explicit Generator(Runner& runner) : runner_(runner), sequence_(runner) {}

  // Fails as check_prompt() does.
  GenerationResult generate(const GenerationRequest& request);

 private:
  void keep_shared_prefix(std::span<const int32_t> prompt);
  void launch(RowRole role, std::span<const int32_t> tokens, int outputs);
  // Returns the first token, or nothing if the request is cancelled.
  std::optional<int32_t> prefill(const GenerationRequest& request);
  FinishReason decode(const GenerationRequest& request, int32_t token, GenerationResult& result);

  Runner& runner_;
  Sequence sequence_;
  std::vector<int32_t> cached_;  // The tokens that the sequence holds.
};

}  // namespace sloop
