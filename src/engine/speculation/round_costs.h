#pragma once

#include <cstdint>
#include <map>

namespace sloop {

// The requests of a decode step.
struct StepLoad {
  int sequences = 0;
  int64_t context_tokens = 0;  // Of all together.
};

// What drafts add to a step.
struct DraftWork {
  int rows = 0;
  int passes = 0;  // Of the model's drafter.
};

// What that work costs, as shares of a plain step with the same load.
struct DraftPrices {
  double round = 0;  // For having any drafts.
  double row = 0;
  double pass = 0;

  [[nodiscard]] double of(const DraftWork& work) const {
    return work.rows == 0 ? 0 : round + row * work.rows + pass * work.passes;
  }
};

// Learns the prices from the time that steps take, apart for each doubling of the load.
class RoundCosts {
 public:
  // Of one request alone, and until steps have been timed.
  explicit RoundCosts(const DraftPrices& guessed) : guessed_(guessed) {}

  // Whether a plain step has to be timed before a round's time can mean anything.
  [[nodiscard]] bool needs_plain_step(const StepLoad& load) const;
  [[nodiscard]] DraftPrices prices(int sequences) const;
  void observe(const StepLoad& load, const DraftWork& work, double seconds);

 private:
  struct PlainStep {
    double seconds = 0;
    int64_t context_tokens = 0;
    int samples = 0;
    int rounds_since = 0;

    [[nodiscard]] bool resembles(const StepLoad& load) const;
  };

  [[nodiscard]] DraftPrices guessed_prices(int sequences) const;
  void observe_plain_step(const StepLoad& load, double seconds);

  DraftPrices guessed_;
  std::map<int, PlainStep> plain_steps_;  // By the number of sequences.
  std::map<int, DraftPrices> prices_;     // By its power of two.
};

}  // namespace sloop
