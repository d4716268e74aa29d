#include "engine/speculation/round_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace sloop {
namespace {

// A first step may be slow for reasons of its own.
constexpr int kFirstSamples = 2;
constexpr int kRoundsBetweenPlainSteps = 128;
constexpr double kLearningRate = 0.2;
// A step that was recorded first, or whose thread was held up, may count only so much.
constexpr double kMostSurprise = 1.5;
// Prices that have scared all drafts away would stay so for ever, unless plain steps wore them off.
constexpr double kReturnRate = 0.002;

int doubling_of(int sequences) {
  return static_cast<int>(std::bit_width(static_cast<unsigned>(sequences)));
}

// The factor that moves an estimate part of the way to what was measured.
double correction(double measured, double estimate) {
  return std::pow(std::clamp(measured / estimate, 1 / kMostSurprise, kMostSurprise), kLearningRate);
}

}  // namespace

bool RoundCosts::PlainStep::resembles(const StepLoad& load) const {
  constexpr int64_t kUnnoticedTokens = 1024;
  return std::abs(load.context_tokens - context_tokens) <=
         kUnnoticedTokens * load.sequences + context_tokens / 8;
}

bool RoundCosts::needs_plain_step(const StepLoad& load) const {
  const auto found = plain_steps_.find(load.sequences);
  if (found == plain_steps_.end()) {
    return true;
  }
  const PlainStep& plain = found->second;
  return plain.samples < kFirstSamples || plain.rounds_since >= kRoundsBetweenPlainSteps ||
         !plain.resembles(load);
}

// Each further sequence has made the plain step dearer by about a row.
DraftPrices RoundCosts::guessed_prices(int sequences) const {
  DraftPrices prices = guessed_;
  prices.row /= 1 + guessed_.row * (sequences - 1);
  return prices;
}

DraftPrices RoundCosts::prices(int sequences) const {
  const auto found = prices_.find(doubling_of(sequences));
  return found == prices_.end() ? guessed_prices(sequences) : found->second;
}

void RoundCosts::observe_plain_step(const StepLoad& load, double seconds) {
  PlainStep& plain = plain_steps_[load.sequences];
  if (plain.samples == 0 || !plain.resembles(load)) {
    plain = {.seconds = seconds};
  } else if (plain.samples < kFirstSamples) {
    plain.seconds = std::min(plain.seconds, seconds);
  } else {
    plain.seconds *= correction(seconds, plain.seconds);
  }
  plain.context_tokens = load.context_tokens;
  plain.samples = std::min(plain.samples + 1, kFirstSamples);
  plain.rounds_since = 0;

  if (const auto found = prices_.find(doubling_of(load.sequences)); found != prices_.end()) {
    const DraftPrices guessed = guessed_prices(load.sequences);
    for (const auto price : {&DraftPrices::round, &DraftPrices::row, &DraftPrices::pass}) {
      found->second.*price = std::lerp(found->second.*price, guessed.*price, kReturnRate);
    }
  }
}

void RoundCosts::observe(const StepLoad& load, const DraftWork& work, double seconds) {
  if (seconds <= 0) {
    return;
  }
  if (work.rows == 0) {
    observe_plain_step(load, seconds);
    return;
  }
  if (needs_plain_step(load)) {
    return;
  }
  PlainStep& plain = plain_steps_.at(load.sequences);
  ++plain.rounds_since;

  // Each price takes the blame for the error by its part in the estimate.
  DraftPrices learned = prices(load.sequences);
  const double estimate = learned.of(work);
  const double factor = correction(seconds / plain.seconds - 1, estimate);
  const double largest_part =
      std::max({learned.round, learned.row * work.rows, learned.pass * work.passes});
  const auto correct = [&](double& price, int amount) {
    constexpr double kLeastPrice = 1e-4;
    price = std::max(price * std::pow(factor, price * amount / largest_part), kLeastPrice);
  };
  correct(learned.round, 1);
  correct(learned.row, work.rows);
  correct(learned.pass, work.passes);
  prices_[doubling_of(load.sequences)] = learned;
}

}  // namespace sloop
