#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"
#include "base/tensor.h"

namespace sloop {

// The defaults change nothing: they sample from the model's own distribution.
struct SamplingSettings {
  float temperature = 1;  // 0: greedy.
  int32_t top_k = 0;      // 0: no limit.
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  uint64_t seed = 0;
};

struct SampleRow {
  SamplingSettings settings;
  int32_t sequence = 0;  // Its row of Sample::token_counts.
  int32_t draw = 0;      // How many tokens the request has sampled before this one.
};

// An entry of Sample::token_counts: how often a token was generated, and this bit if the prompt
// has it.
inline constexpr uint32_t kInPrompt = 1U << 31;

// A number in (0, 1) that depends on nothing but its arguments, so a seed gives one text in any
// batch.
SLOOP_HOST_DEVICE inline float sampling_uniform(uint64_t seed, int32_t draw, int32_t token) {
  const uint64_t stream = hash_counter(hash_counter(0, seed), static_cast<uint64_t>(draw));
  const uint64_t bits = hash_counter(stream, static_cast<uint64_t>(token));
  // Winners come from the small end, where a float keeps all of the 40 bits' resolution.
  return fminf((static_cast<float>(bits >> 24) + 0.5F) * 0x1p-40F, 0x1.fffffep-1F);
}

// Gumbel noise. It is less than -log(sampling_uniform()).
SLOOP_HOST_DEVICE inline float sampling_noise(uint64_t seed, int32_t draw, int32_t token) {
  return -logf(-log1pf(-sampling_uniform(seed, draw, token)));
}

// Picks one token from each row of logits, in this order:
//   1. a token in the prompt or the output has its logit divided by repetition_penalty, or
//      multiplied if it is negative; one generated n > 0 times loses presence + n * frequency;
//   2. at temperature 0 the largest logit wins, the lowest token among equals;
//   3. logits are divided by the temperature;
//   4. top-k keeps those at least as large as the k-th; top-p then keeps the fewest largest whose
//      share of what remains reaches p, with their equals; min-p keeps those at least min_p times
//      as probable as the best;
//   5. the largest logit + sampling_noise() wins, which is a draw from their softmax.
// The winner's count goes up by one. A NaN logit counts as minus infinity, and the result is always
// a valid token.
struct Sample {
  Tensor logits;  // F32 [rows, tokens that may be chosen]. The op may overwrite them.
  // The rest is in back-end memory.
  const SampleRow* rows = nullptr;
  uint32_t* token_counts = nullptr;  // [sequence, logits.columns]
  int32_t* tokens = nullptr;         // [rows]: the result.
};

}  // namespace sloop
