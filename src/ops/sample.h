#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"
#include "base/tensor.h"
#include "ops/batch.h"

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

  [[nodiscard]] SLOOP_HOST_DEVICE bool has_penalty() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1;
  }
};

struct SampleRow {
  SamplingSettings settings;
  int32_t sequence = 0;  // Its row of Sample::token_counts.
  int32_t draw = 0;      // How many tokens the request has sampled before this one.
  // How many of the tokens before this one are drafts. The rows just before this row check them.
  int32_t drafts = 0;
};

// The result of a row that follows a wrong draft.
inline constexpr int32_t kRejected = -1;

// A mask has bit t % 32 of word t / 32 set for each token t that may be chosen.
inline constexpr int kMaskWordBits = 32;
inline constexpr int32_t kNoMask = -1;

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
//      multiplied if it is negative; one generated n > 0 times loses presence + n * frequency; the
//      row's drafts count as generated; a token outside the row's mask gets minus infinity;
//   2. at temperature 0 the largest logit wins, the lowest token among equals;
//   3. logits are divided by the temperature;
//   4. top-k keeps those at least as large as the k-th; top-p then keeps the fewest largest whose
//      share of what remains reaches p, with their equals; min-p keeps those at least min_p times
//      as probable as the best;
//   5. the largest logit + sampling_noise() wins, which is a draw from their softmax.
// A NaN logit counts as minus infinity, and the winner is always a valid token.
//
// If each of a row's drafts won its own row, the result is the winner, whose count goes up by one.
// Otherwise it is kRejected. Rows with drafts thus give what one call for each token would.
struct Sample {
  Tensor logits;  // F32 [rows, tokens that may be chosen]. The op may overwrite them.
  // The rest is in back-end memory.
  const SampleRow* rows = nullptr;
  uint32_t* token_counts = nullptr;  // [sequence, logits.columns]
  int32_t* tokens = nullptr;         // [rows]: the result.
  // Only if a row has drafts: the batch whose outputs these are. Its rows hold the drafts.
  Batch batch;
  // Only if a row has a mask: [rows], each an index into `masks` or kNoMask.
  const int32_t* mask_indices = nullptr;
  const uint32_t* masks = nullptr;  // [index, mask_words()]
  // For a drafter, which may know only the first tokens: the true width of `token_counts`. The
  // counts are then left as they are.
  int guess_vocabulary = 0;

  [[nodiscard]] SLOOP_HOST_DEVICE bool has_drafts() const { return batch.rows != nullptr; }
  [[nodiscard]] SLOOP_HOST_DEVICE bool guesses() const { return guess_vocabulary > 0; }
  [[nodiscard]] SLOOP_HOST_DEVICE int mask_words() const {
    return divide_up(logits.columns, kMaskWordBits);
  }

  [[nodiscard]] SLOOP_HOST_DEVICE uint32_t* counts_of(int row) const {
    return token_counts +
           int64_t{rows[row].sequence} * (guesses() ? guess_vocabulary : logits.columns);
  }
  // Null if it has none.
  [[nodiscard]] SLOOP_HOST_DEVICE const uint32_t* mask_of(int row) const {
    const int64_t index = mask_indices == nullptr ? kNoMask : mask_indices[row];
    return index == kNoMask ? nullptr : masks + index * mask_words();
  }
  // The draft that lies `back` tokens before the row's last one.
  [[nodiscard]] SLOOP_HOST_DEVICE int32_t draft_of(int row, int back) const {
    return batch.rows[batch.output_rows[row - back]].token;
  }

  // The last step for one row, once `tokens` holds every winner. The rows of one sequence take it
  // in order.
  SLOOP_HOST_DEVICE void settle(int row) const {
    if (rows[row].drafts > 0 && tokens[row - 1] != draft_of(row, 0)) {
      tokens[row] = kRejected;
    } else if (!guesses()) {
      ++counts_of(row)[tokens[row]];
    }
  }
};

}  // namespace sloop
