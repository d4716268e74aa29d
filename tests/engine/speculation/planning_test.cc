#include <gmock/gmock.h>

#include <numeric>

#include "engine/speculation/lookup.h"
#include "tests/engine/simulation.h"

namespace sloop::test {
namespace {

using testing::ElementsAre;

TEST(Lookup, ContinuesTheLongestEndingAndThenItsOwnCopy) {
  const Tokens text = {9, 1, 2, 3, 4, 5, 8, 2, 3, 4, 6, 1, 2, 3, 4};
  Lookup lookup;
  lookup.follow(std::span(text).first(7));
  EXPECT_EQ(lookup.match_length(), 0);
  lookup.follow(text);
  EXPECT_EQ(lookup.match_length(), 4);
  Tokens drafts(12);
  lookup.guess(text, drafts);
  EXPECT_THAT(drafts, ElementsAre(5, 8, 2, 3, 4, 6, 1, 2, 3, 4, 5, 8));
}

TEST(Lookup, LearnsWhatItsGuessesAreWorthWithoutDrafting) {
  // Each has the same three tokens again and again. Only in one does the same token follow them.
  Tokens regular;
  Tokens erratic;
  for (int32_t index = 0; index < 40; ++index) {
    regular = joined(regular, {100 + index, 1, 2, 3, 4});
    erratic = joined(erratic, {100 + index, 1, 2, 3});
  }
  const auto first_chance = [](const Tokens& text) {
    Lookup lookup;
    lookup.follow(std::span(text).first(1));
    lookup.follow(joined(text, {99, 1, 2, 3}));
    return lookup.chances()[0];
  };
  EXPECT_GT(first_chance(regular), 0.9);
  EXPECT_LT(first_chance(erratic), 0.1);
}

// What becomes of some requests on a simulated clock.
struct Speed {
  double over_plain = 0;
  DraftCounts drafts;

  [[nodiscard]] double depth() const { return 1.0 * drafts.drafted / drafts.rounds; }
};

struct Conditions {
  SpeculationOptions options = {.mode = SpeculationMode::automatic, .rows = 128};
  double right_share = 0.8;
  DraftPrices prices = {.round = 0.05, .row = 0.02, .pass = 0.06};
  int requests = 1;
  int tokens = 1000;
};

Speed simulate(const Conditions& conditions) {
  EngineOptions options = kRoomy;
  options.sequences = conditions.requests;
  options.speculation = conditions.options;
  Simulation simulation(options, /*recurrent=*/true, {.prompts_first = true});
  simulation.executor.right_share = conditions.right_share;
  simulation.executor.prices = conditions.prices;
  for (int index = 0; index < conditions.requests; ++index) {
    simulation.submit({.prompt = random_tokens(10, index), .max_tokens = 1 + conditions.tokens});
  }
  simulation.finish();
  const EngineStatistics statistics = simulation.scheduler->statistics();
  return {conditions.tokens * HashExecutor::kStepSeconds / statistics.decode_seconds,
          statistics.drafts};
}

// The prices differ from the executor's guesses in both directions.
constexpr std::array kPrices = {DraftPrices{.round = 0.05, .row = 0.02, .pass = 0.06},
                                DraftPrices{.round = 0.01, .row = 0.002, .pass = 0.02},
                                DraftPrices{.round = 0.2, .row = 0.02, .pass = 0.15},
                                DraftPrices{.round = 0.02, .row = 0.3, .pass = 0.1}};

TEST(AutomaticSpeculation, LosesLittleWhenEveryDraftIsRejected) {
  for (const DraftPrices& prices : kPrices) {
    const Speed speed = simulate({.right_share = 0, .prices = prices});
    EXPECT_GT(speed.drafts.drafted, 0U);
    EXPECT_GT(speed.over_plain, 0.98) << prices.row;
  }
  EXPECT_GT(simulate({.right_share = 0, .tokens = 128}).over_plain, 0.98);
}

TEST(AutomaticSpeculation, ComesNearTheBestFixedDepth) {
  for (const DraftPrices& prices : kPrices) {
    for (const double right_share : {0.3, 0.6, 0.9}) {
      double best = 1;
      for (int depth = 1; depth <= kMaxMtpDrafts; ++depth) {
        const Conditions fixed{{SpeculationMode::mtp, depth, 128}, right_share, prices};
        best = std::max(best, simulate(fixed).over_plain);
      }
      EXPECT_GT(simulate({.right_share = right_share, .prices = prices}).over_plain, 0.92 * best)
          << right_share << " right at " << prices.row << " a row";
    }
  }
}

TEST(AutomaticSpeculation, BacksOffAsLoadRises) {
  const auto under_load = [](int requests) {
    return simulate({.requests = requests, .tokens = 300});
  };
  EXPECT_GT(under_load(1).depth(), 1.5 * under_load(16).depth());
  // With so many, a row for each costs more than a whole plain step.
  EXPECT_GT(under_load(64).over_plain, 0.97);
}

TEST(Speculation, KeepsToItsBounds) {
  for (const SpeculationMode mode : {SpeculationMode::automatic, SpeculationMode::mtp}) {
    EXPECT_THAT(simulate({.options = {mode, 2, 128}, .right_share = 1}).depth(),
                testing::DoubleNear(1.95, 0.0501));
    EXPECT_EQ(simulate({.options = {mode, 7, 2}, .right_share = 1}).depth(), 1);
    EXPECT_EQ(simulate({.options = {mode, 7, 1}}).drafts.rounds, 0U);
  }
}

}  // namespace
}  // namespace sloop::test
