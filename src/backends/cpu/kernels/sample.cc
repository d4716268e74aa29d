// Each filter is a floor under the logits, and each floor is found without sorting.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#include "backends/cpu/kernels/kernels.h"

SLOOP_BEGIN_KERNELS
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

// The vector that starts at `index`, with minus infinity past the end.
SLOOP_INLINE Floats logits_at(std::span<const float> logits, int index) {
  const int left = static_cast<int>(logits.size()) - index;
  if (left >= kLanes) [[likely]] {
    return load(&logits[index]);
  }
  return lane_indices() < left ? load(&logits[index], left) : broadcast(-kInfinity);
}

// Calls visit(token) in order for each logit of at least `floor`, which `visit` may raise.
template <typename Visit>
void for_each_at_least(std::span<const float> logits, const float& floor, Visit visit) {
  const auto size = static_cast<int>(logits.size());
  for (int index = 0; index < size; index += kLanes) {
    if (!any(logits_at(logits, index) >= floor)) {
      continue;
    }
    for (int token = index; token < std::min(index + kLanes, size); ++token) {
      if (logits[token] >= floor) {
        visit(token);
      }
    }
  }
}

// `spare` has room for a row of counts.
const uint32_t* counts_with_drafts(const Sample& op, int row, uint32_t* spare) {
  if (op.rows[row].drafts == 0) {
    return op.counts_of(row);
  }
  std::copy_n(op.counts_of(row), op.logits.columns, spare);
  for (int back = 0; back < op.rows[row].drafts; ++back) {
    // A draft that is no column was rejected, and this row with it.
    if (const int32_t draft = op.draft_of(row, back); draft < op.logits.columns) {
      ++spare[draft];
    }
  }
  return spare;
}

void apply_mask(std::span<float> logits, const uint32_t* mask) {
  static_assert(kMaskWordBits % kLanes == 0);
  const auto size = static_cast<int>(logits.size());
  for (int index = 0; index < size; index += kLanes) {
    const uint32_t bits = mask[index / kMaskWordBits] >> index % kMaskWordBits;
    const Words allowed = (Words{} + bits) >> reinterpret_cast<Words>(lane_indices()) & 1;
    store(allowed != 0 ? logits_at(logits, index) : broadcast(-kInfinity), &logits[index],
          size - index);
  }
}

void penalize(std::span<float> logits, const uint32_t* counts, const SamplingSettings& settings) {
  const auto size = static_cast<int>(logits.size());
  for (int index = 0; index < size; index += kLanes) {
    const auto entries = load<Words>(counts + index, size - index);
    if (!any(entries != 0)) {
      continue;
    }
    const Floats plain = logits_at(logits, index);
    const Floats scaled =
        plain < 0 ? plain * settings.repetition_penalty : plain / settings.repetition_penalty;
    const Floats times = to_floats(reinterpret_cast<Ints>(entries & ~kInPrompt));
    const Floats loss = settings.presence_penalty + times * settings.frequency_penalty;
    store(entries == 0 ? plain : (times > 0 ? scaled - loss : scaled), &logits[index],
          size - index);
  }
}

// The lowest of the tokens with the largest logit. No comparison here or below is true of a NaN.
int best_token(std::span<const float> logits) {
  Floats largest = broadcast(-kInfinity);
  for (int index = 0; index < std::ssize(logits); index += kLanes) {
    largest = max(logits_at(logits, index), largest);
  }
  float floor = std::max(max_of_lanes(largest), kLowest);
  int best = 0;
  for_each_at_least(logits, floor, [&](int token) {
    best = token;
    floor = std::numeric_limits<float>::quiet_NaN();
  });
  return best;
}

// The best logit becomes 0, so that no temperature can make it overflow.
void apply_temperature(std::span<float> logits, float best, float temperature) {
  for (float& logit : logits) {
    logit = (logit - best) / temperature;
  }
}

// Keeps the logits that may be among the k largest in `kept`, and thins them whenever it fills.
float top_k_floor(std::span<const float> logits, int k, float* kept) {
  float floor = kLowest;
  float entry = kLowest;
  int count = 0;
  const auto thin = [&] {
    std::nth_element(kept, kept + k - 1, kept + count, std::greater());
    count = k;
    floor = kept[k - 1];
    entry = std::nextafter(floor, kInfinity);
  };
  for_each_at_least(logits, entry, [&](int token) {
    kept[count++] = logits[token];
    if (count - k == k) {
      thin();
    }
  });
  if (count >= k) {
    thin();
  }
  return floor;
}

// The tokens that passed top-k. The arrays are padded to whole vectors with weights of zero.
struct Candidates {
  float* logits = nullptr;
  float* weights = nullptr;  // exp(logit): 1 for the best
  int32_t* tokens = nullptr;
  int count = 0;

  void collect(std::span<const float> all_logits, float floor) {
    for_each_at_least(all_logits, floor, [&](int token) {
      logits[count] = all_logits[token];
      tokens[count++] = token;
    });
    std::fill(logits + count, logits + round_up(count, kLanes), -kInfinity);
    for (int index = 0; index < count; index += kLanes) {
      store(exp(load(logits + index)), weights + index);
    }
  }

  // The sum of the weights that are at least `least`.
  [[nodiscard]] double mass(float least) const {
    // Short runs of floats, so that small weights are not lost beside large sums.
    constexpr int kRun = 16 * kLanes;
    double total = 0;
    for (int first = 0; first < count; first += kRun) {
      Floats sums{};
      for (int index = first; index < std::min(first + kRun, count); index += kLanes) {
        const Floats weight = load(weights + index);
        sums += weight >= least ? weight : Floats{};
      }
      total += sum_of_lanes(sums);
    }
    return total;
  }

  // The least weight that top-p keeps. Positive floats are ordered as their bits are, so this
  // bisects those.
  [[nodiscard]] float top_p_weight(float p) const {
    const double wanted = p * mass(0);
    uint32_t enough = 0;
    uint32_t too_high = bit_cast<uint32_t>(1.0F) + 1;
    while (too_high - enough > 1) {
      const uint32_t middle = (enough + too_high) / 2;
      (mass(bit_cast<float>(middle)) >= wanted ? enough : too_high) = middle;
    }
    return bit_cast<float>(enough);
  }
};

int draw(const Candidates& candidates, float least_weight, const SampleRow& row, int best) {
  constexpr float kRoundingMargin = 1.01F;
  int winner = best;
  float highest = -kInfinity;
  // To beat `highest`, a token needs a uniform number below its weight times this. Few have one, so
  // few need logarithms.
  float odds = kInfinity;
  for (int index = 0; index < candidates.count; ++index) {
    const float weight = candidates.weights[index];
    const int32_t token = candidates.tokens[index];
    if (weight < least_weight ||
        sampling_uniform(row.settings.seed, row.draw, token) > weight * odds) {
      continue;
    }
    const float score =
        candidates.logits[index] + sampling_noise(row.settings.seed, row.draw, token);
    if (score > highest) {
      highest = score;
      winner = token;
      odds = kRoundingMargin * std::exp(-highest);
    }
  }
  return winner;
}

int choose(const Sample& op, int index, Candidates candidates) {
  const std::span<float> logits(op.logits.row<float>(index), op.logits.columns);
  const SampleRow& row = op.rows[index];
  const SamplingSettings& settings = row.settings;
  if (settings.has_penalty()) {
    auto* spare = reinterpret_cast<uint32_t*>(candidates.tokens);
    penalize(logits, counts_with_drafts(op, index, spare), settings);
  }
  if (const uint32_t* mask = op.mask_of(index)) {
    apply_mask(logits, mask);
  }
  const int best = best_token(logits);
  if (settings.temperature == 0 || !std::isfinite(logits[best])) {
    return best;
  }
  apply_temperature(logits, logits[best], settings.temperature);

  const bool has_top_k = settings.top_k > 0 && settings.top_k < std::ssize(logits);
  const float floor = has_top_k ? top_k_floor(logits, settings.top_k, candidates.logits) : kLowest;
  candidates.collect(logits, floor);
  const float top_p_weight = settings.top_p < 1 ? candidates.top_p_weight(settings.top_p) : 0;
  return draw(candidates, std::max(top_p_weight, settings.min_p), row, best);
}

}  // namespace

void sample(ThreadPool& pool, const Sample& op, std::byte* scratch) {
  const SampleScratch layout(op.logits.columns, pool.size());
  pool.for_ranges(op.logits.rows, [&](int first, int end, int thread) {
    std::byte* arrays = scratch + thread * layout.thread_bytes;
    const Candidates candidates = {
        .logits = reinterpret_cast<float*>(arrays),
        .weights = reinterpret_cast<float*>(arrays + layout.array_bytes),
        .tokens = reinterpret_cast<int32_t*>(arrays + 2 * layout.array_bytes)};
    for (int row = first; row < end; ++row) {
      op.tokens[row] = choose(op, row, candidates);
    }
  });
  for (int row = 0; row < op.logits.rows; ++row) {
    op.settle(row);
  }
}

SLOOP_END_KERNELS
