#pragma once

#include <cmath>
#include <cstdint>

#include "base/tensor.h"

namespace sloop {

inline constexpr int kMaxAlternatives = 20;

struct TokenValue {
  int32_t token = 0;
  float value = 0;
};

struct BiasEntry {
  int32_t row = 0;
  int32_t token = 0;
  float value = 0;
};

// Adds each entry's value to one logit. No two entries name the same one.
struct AddBias {
  Tensor logits;                       // F32 [rows, tokens]
  const BiasEntry* entries = nullptr;  // In back-end memory.
  int count = 0;
};

SLOOP_HOST_DEVICE inline float ranked_logit(float logit) {
  return fmaxf(logit, -INFINITY);
}

// The difference, which is 0 for equal infinities too.
SLOOP_HOST_DEVICE inline float below_largest(float logit, float largest) {
  return logit == largest ? 0 : logit - largest;
}

// The log-softmax of each row at one given token, and at the likeliest: best first, the lowest
// token among equals. A NaN logit counts as minus infinity. A row's result does not depend on the
// other rows, nor on `alternatives`.
struct Logprobs {
  Tensor logits;         // F32 [rows, tokens]. Left as they are.
  int alternatives = 0;  // At most kMaxAlternatives, and at most logits.columns.
  // The rest is in back-end memory.
  const int32_t* tokens = nullptr;  // [rows]. A negative one stands for token 0.
  TokenValue* results = nullptr;    // [rows, 1 + alternatives]: the given token comes first.
};

}  // namespace sloop
