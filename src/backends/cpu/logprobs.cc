#include "backends/cpu/logprobs.h"

#include <algorithm>
#include <span>

namespace sloop::cpu {
namespace {

// Fills `best` with the largest logits. A later token must be larger to pass an earlier one.
void find_best(std::span<const float> logits, std::span<TokenValue> best) {
  size_t count = 0;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const float value = ranked_logit(logits[token]);
    if (count == best.size() && value <= best.back().value) {
      continue;
    }
    count = std::min(count + 1, best.size());
    size_t place = count - 1;
    for (; place > 0 && best[place - 1].value < value; --place) {
      best[place] = best[place - 1];
    }
    best[place] = {token, value};
  }
}

void row_logprobs(const Logprobs& op, int row) {
  const std::span<const float> logits(op.logits.row<float>(row), op.logits.columns);
  const std::span<TokenValue> results(op.results + int64_t{row} * (1 + op.alternatives),
                                      1 + op.alternatives);
  // With no alternatives, the given token's place serves to find the largest.
  const std::span<TokenValue> best = op.alternatives > 0 ? results.subspan(1) : results;
  find_best(logits, best);
  const float largest = best.front().value;
  double sum = 0;
  for (const float logit : logits) {
    sum += std::exp(below_largest(ranked_logit(logit), largest));
  }
  const int32_t token = std::max(op.tokens[row], 0);
  results.front() = {token, ranked_logit(logits[token])};
  for (TokenValue& result : results) {
    result.value = below_largest(result.value, largest) - static_cast<float>(std::log(sum));
  }
}

}  // namespace

void add_bias(const AddBias& op) {
  for (const BiasEntry& entry : std::span(op.entries, op.count)) {
    op.logits.row<float>(entry.row)[entry.token] += entry.value;
  }
}

void logprobs(ThreadPool& pool, const Logprobs& op) {
  pool.for_each(op.logits.rows, [&](int row) { row_logprobs(op, row); });
}

}  // namespace sloop::cpu
