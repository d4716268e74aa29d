#include "engine/scheduler.h"

#include <array>
#include <random>

#include "tests/engine/map_store.h"
#include "tests/engine/simulation.h"

namespace sloop::test {
namespace {

// New, or built on an earlier request and its reply.
Request random_request(const Simulation& simulation, std::mt19937& random) {
  const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
  const int context = simulation.executor.options().context_tokens;
  Tokens prompt;
  if (!simulation.requests.empty() && below(4) > 0) {
    const size_t count = simulation.requests.size();
    const size_t earlier = count - 1 - below(std::min<size_t>(count, 8));
    prompt = joined(simulation.requests[earlier].prompt, simulation.outcomes[earlier].tokens);
    prompt.resize(below(2) == 0 ? prompt.size() : below(prompt.size()));
  }
  const int shared = static_cast<int>(prompt.size());
  prompt = joined(prompt, random_tokens(1 + below(below(8) == 0 ? context : 100), random()));
  prompt.resize(std::min<size_t>(prompt.size(), context));
  return {.prompt = prompt,
          .turn_ends = {shared, below(context + 50) - 20},
          .sampling = {.seed = random() % 2},
          .stop_tokens = {below(1000)},
          .max_tokens = below(200)};
}

TEST(Scheduler, NothingStarvesLeaksOrIsAnsweredTwice) {
  EngineStatistics all;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const int context = 200 + below(500);
    const int sequences = seed % 20 == 0 ? kMaxActiveRequests : 1 + below(8);
    constexpr std::array kModes = {SpeculationMode::off, SpeculationMode::automatic,
                                   SpeculationMode::mtp};
    const EngineOptions options = {
        .context_tokens = context,
        .sequences = sequences,
        .snapshots = below(5),
        .kv_pages = divide_up(context, kPageTokens) + below(3) * below(20),
        .prompt_rows = kPageTokens * (1 + below(4)),
        .outputs = sequences,
        .speculation = {kModes[seed % kModes.size()], below(8), 1 + below(40)}};
    ServingOptions serving = {.prefill_budget_ms = 1 + below(2) * below(300),
                              .reproducible = below(3) == 0};
    if (below(3) == 0) {
      serving.prefix_cache_bytes = below(3) * 4000;
    }
    const auto store = below(2) == 0 ? std::make_shared<MapStore>() : nullptr;
    if (store) {
      store->damage_interval = below(2) * (1 + below(10));
    }

    Simulation simulation(options, below(3) > 0, serving, store);
    for (int arrival = 0; arrival < 40; ++arrival) {
      simulation.submit(random_request(simulation, random));
      for (int steps = below(2) * below(80); steps > 0; --steps) {
        simulation.step();
        if (below(60) == 0) {
          simulation.scheduler->cancel(below(arrival + 1));
        }
      }
    }
    simulation.finish();
    ASSERT_FALSE(HasFailure());

    const SequencePool& pool = simulation.executor.pool();
    const EngineStatistics statistics = simulation.scheduler->statistics();
    ASSERT_EQ(statistics.finished_requests, 40U);
    ASSERT_EQ(pool.free_pages() + pool.idle_pages(), options.kv_pages);
    ASSERT_LE(statistics.prefix_cache_bytes, serving.prefix_cache_bytes.value_or(SIZE_MAX));
    ASSERT_TRUE(!serving.reproducible || simulation.executor.inexact_prompt_chunks == 0);
    simulation.scheduler.reset();
    ASSERT_EQ(pool.free_pages(), options.kv_pages);
    ASSERT_EQ(pool.free_slots(), options.slots());
    all.preemptions += statistics.preemptions;
    all.drafts.accepted += statistics.drafts.accepted;
    all.restored_tokens += statistics.restored_tokens;
  }
  EXPECT_GT(all.preemptions, 100U);
  EXPECT_GT(all.drafts.accepted, 10'000U);
  EXPECT_GT(all.restored_tokens, 10'000U);
}

TEST(Scheduler, PreemptionRunsNoTokenTwice) {
  EngineOptions options = kRoomy;
  options.context_tokens = 640;
  options.kv_pages = 10;
  Simulation simulation(options, true, {.prefix_cache_bytes = 0});
  for (int index = 0; index < 4; ++index) {
    simulation.submit({.prompt = random_tokens(50, index), .max_tokens = 500});
  }
  simulation.finish();
  EXPECT_GE(simulation.scheduler->statistics().preemptions, 3U);
  EXPECT_EQ(simulation.executor.prompt_rows, 4 * 50);
}

TEST(Scheduler, ARequestThatTheHostCannotHoldFailsAlone) {
  EngineOptions options = kRoomy;
  options.context_tokens = 640;
  options.kv_pages = 10;
  Simulation simulation(options, true, {.prefix_cache_bytes = 0}, {}, /*most_swapped_bytes=*/0);
  for (int index = 0; index < 2; ++index) {
    simulation.submit({.prompt = random_tokens(50, index), .max_tokens = 500});
  }
  for (int steps = 0; steps < 600; ++steps) {
    simulation.step();
  }
  EXPECT_EQ(simulation.outcomes[0].tokens, expected_reply(simulation.requests[0], 500));
  EXPECT_EQ(simulation.outcomes[1].finish.value().reason, FinishReason::failed);
}

TEST(Scheduler, ShortPromptsShareAStep) {
  Simulation simulation(kRoomy, true);
  for (int index = 0; index < 8; ++index) {
    simulation.submit({.prompt = random_tokens(50, index), .max_tokens = 5});
  }
  simulation.finish();
  EXPECT_EQ(simulation.executor.steps, 5);
}

TEST(Scheduler, AShortPromptIsNotCutInACrowd) {
  EngineOptions options = kRoomy;
  options.sequences = options.outputs = 32;
  Simulation simulation(options, true);
  for (int token = 0; token < 20; ++token) {
    simulation.submit({.prompt = {token}});
  }
  simulation.step();
  simulation.step();
  const RequestId id = simulation.submit({.prompt = random_tokens(100, 1), .turn_ends = {90}});
  simulation.step();
  EXPECT_EQ(simulation.outcomes[id].tokens.size(), 1U);
}

TEST(Scheduler, ALongPromptHoldsUpNeitherRepliesNorShortPrompts) {
  Simulation simulation(kRoomy, true, {.prefill_budget_ms = 300});
  const RequestId stream = simulation.submit({.prompt = {1, 2, 3}, .max_tokens = 2000});
  simulation.step();
  const RequestId large = simulation.submit({.prompt = random_tokens(60'000, 1), .max_tokens = 1});
  const RequestId small = simulation.submit({.prompt = random_tokens(100, 2), .max_tokens = 1});
  double last_token = simulation.executor.seconds;
  while (!simulation.outcomes[large].finish) {
    const size_t tokens = simulation.outcomes[stream].tokens.size();
    simulation.step();
    ASSERT_LE(simulation.executor.seconds - last_token, 0.3 + 2 * HashExecutor::kStepSeconds);
    if (simulation.outcomes[stream].tokens.size() > tokens) {
      last_token = simulation.executor.seconds;
    }
  }
  EXPECT_LT(simulation.outcomes[small].finish.value().total_seconds, 1.5);
  EXPECT_LT(simulation.outcomes[large].finish->total_seconds, 70);
}

TEST(Scheduler, AShortPromptDoesNotWaitBehindALongOneThatItShares) {
  Simulation simulation(kRoomy, true);
  const Tokens opening = random_tokens(300, 1);
  const RequestId oldest = simulation.submit({.prompt = random_tokens(30'000, 2), .max_tokens = 1});
  simulation.submit({.prompt = joined(opening, random_tokens(31'000, 3)), .max_tokens = 1});
  const RequestId short_one =
      simulation.submit({.prompt = joined(opening, random_tokens(50, 4)), .max_tokens = 1});
  for (int steps = 0; steps < 8; ++steps) {
    simulation.step();
  }
  EXPECT_TRUE(simulation.outcomes[short_one].finish);
  EXPECT_FALSE(simulation.outcomes[oldest].finish);
  simulation.finish();
}

TEST(Scheduler, ALongPromptEndsAmongEndlessShortOnes) {
  EngineOptions options = kRoomy;
  options.prompt_rows = kPageTokens;
  Simulation simulation(options, true);
  const RequestId large = simulation.submit({.prompt = random_tokens(2000, 0), .max_tokens = 1});
  for (int step = 1; step < 70; ++step) {
    simulation.submit({.prompt = random_tokens(60, step), .max_tokens = 1});
    simulation.step();
  }
  EXPECT_TRUE(simulation.outcomes[large].finish);
}

// With and without recurrent state.
class Reuse : public testing::TestWithParam<bool> {
 protected:
  static void expect_reuse(const Outcome& outcome, size_t tokens) {
    EXPECT_GE(outcome.cached_tokens + kPageTokens, static_cast<int>(tokens));
  }

  Simulation simulation{kRoomy, GetParam()};
};
INSTANTIATE_TEST_SUITE_P(Every, Reuse, testing::Bool());

TEST_P(Reuse, ThePromptAndItsReply) {
  for (int length = 1; length < 200; length += 7) {
    const Tokens prompt = random_tokens(300 + length % 5, length);
    const Tokens history = joined(prompt, simulation.answer(prompt, {}, length).tokens);
    expect_reuse(simulation.answer(joined(history, random_tokens(90, 0))), history.size());
  }
}

TEST_P(Reuse, EverythingBeforeTheFirstChangedMessage) {
  // The prompt goes on after its last message, and over the grid.
  const Tokens prompt = random_tokens(1027, 1);
  const std::vector<int> ends = {200, 500, 800, 1020};
  simulation.answer(prompt, ends, 100);
  expect_reuse(simulation.answer(prompt, ends), prompt.size());
  for (const int end : {1020, 800}) {
    const Tokens kept(prompt.begin(), prompt.begin() + end);
    expect_reuse(simulation.answer(joined(kept, random_tokens(150, end))), end);
  }
}

TEST_P(Reuse, ASystemPromptAndThenAnyCommonOpening) {
  const Tokens system = random_tokens(400, 1);
  simulation.answer(joined(system, random_tokens(700, 2)), {400, 1095});
  expect_reuse(simulation.answer(joined(system, random_tokens(700, 3)), {400, 1095}), 400);

  const Tokens opening = random_tokens(1500, 4);
  simulation.answer(joined(opening, random_tokens(700, 5)));
  simulation.answer(joined(opening, random_tokens(700, 6)));
  expect_reuse(simulation.answer(joined(opening, random_tokens(700, 7))), 1500);
}

TEST_P(Reuse, OutlastsShortRequestsAndComesBackAfterOverflow) {
  ServingOptions serving;
  serving.prefix_cache_bytes = 200 * simulation.executor.unit_bytes(CacheUnit::page);
  Simulation small(kRoomy, GetParam(), serving);
  const auto converse = [&](int length, int requests_between) {
    const Tokens prompt = random_tokens(length, length);
    const Tokens history = joined(prompt, small.answer(prompt, {100}, 100).tokens);
    for (int index = 0; index < requests_between; ++index) {
      small.answer(random_tokens(200, index), {70}, 70);
    }
    expect_reuse(small.answer(joined(history, {1, 2, 3})), history.size());
  };
  converse(5000, 20);
  for (int index = 0; index < 30; ++index) {
    converse(6000 + index, 0);
  }
  converse(300, 0);
}

TEST_P(Reuse, WhatACancelledPromptHadDone) {
  const Tokens prompt = random_tokens(5000, 1);
  const RequestId id = simulation.submit({.prompt = prompt});
  simulation.step();
  simulation.step();
  simulation.scheduler->cancel(id);
  EXPECT_EQ(simulation.answer(prompt).cached_tokens, 2 * kRoomy.prompt_rows);
  EXPECT_EQ(simulation.outcomes[id].finish.value().reason, FinishReason::cancelled);
}

TEST_P(Reuse, OnePromptForRequestsThatComeTogether) {
  const Tokens opening = random_tokens(3000, 1);
  for (uint64_t index = 0; index < 8; ++index) {
    simulation.submit({.prompt = joined(opening, random_tokens(100, index % 2)),
                       .sampling = {.seed = index},
                       .max_tokens = 20});
  }
  simulation.finish();
  EXPECT_LE(simulation.executor.prompt_rows, 3000 + 2 * 100 + 7 * kPageTokens);
}

TEST_P(Reuse, AReplyAfterARestartButNotUnderOtherRules) {
  const auto store = std::make_shared<MapStore>();
  store->is_persistent = true;
  const Tokens prompt = random_tokens(1000, 1);
  Simulation before(kRoomy, GetParam(), {}, store);
  const Tokens next = joined(joined(prompt, before.answer(prompt, {}, 150).tokens), {1, 2});
  EXPECT_FALSE(before.scheduler->write_back([] { return true; }));
  EXPECT_TRUE(before.scheduler->write_back([] { return false; }));

  expect_reuse(Simulation(kRoomy, GetParam(), {}, store).answer(next), 1150);
  EXPECT_EQ(
      Simulation(kRoomy, GetParam(), {.reproducible = true}, store).answer(next).cached_tokens, 0);
}

}  // namespace
}  // namespace sloop::test
