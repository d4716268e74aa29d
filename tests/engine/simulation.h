#pragma once

#include <memory>
#include <vector>

#include "engine/scheduler.h"
#include "tests/engine/hash_executor.h"
#include "tests/engine/outcome.h"

namespace sloop::test {

inline constexpr EngineOptions kRoomy = {.context_tokens = 1 << 16,
                                         .sequences = 8,
                                         .snapshots = 6,
                                         .kv_pages = 2000,
                                         .prompt_rows = 1024,
                                         .outputs = 8};

inline Tokens expected_reply(const Request& request, size_t count) {
  Tokens reply;
  uint64_t hash = HashExecutor::hash_of(request.prompt);
  while (reply.size() < count) {
    reply.push_back(HashExecutor::draw(hash, request.sampling.seed, reply.size()));
    hash = hash_counter(hash, reply.back());
  }
  return reply;
}

// A scheduler over no model, on a clock that its steps move.
class Simulation {
 public:
  Simulation(const EngineOptions& options, bool recurrent, const ServingOptions& serving = {},
             std::shared_ptr<CacheStore> store = {}, size_t most_swapped_bytes = SIZE_MAX)
      : executor(options, recurrent),
        scheduler(std::make_unique<Scheduler>(
            executor, serving, std::move(store), [this] { return executor.seconds; },
            most_swapped_bytes)) {}

  RequestId submit(const Request& request) {
    requests.push_back(request);
    outcomes.emplace_back();
    scheduler->submit(requests.size() - 1, request, executor.seconds);
    return requests.size() - 1;
  }

  void step() {
    if (scheduler->launch()) {
      scheduler->collect();
    }
    for (auto& [id, event] : scheduler->take_events()) {
      outcomes.at(id).add(std::move(event));
    }
  }

  // Runs until all have ended, and checks every token so far.
  void finish() {
    step();
    for (int steps = 0; !scheduler->idle(); ++steps) {
      ASSERT_LT(steps, 50'000) << "a request starves";
      step();
    }
    for (; checked_ < requests.size(); ++checked_) {
      const Outcome& outcome = outcomes[checked_];
      ASSERT_TRUE(outcome.finish);
      ASSERT_NE(outcome.finish->reason, FinishReason::failed);
      ASSERT_EQ(outcome.tokens, expected_reply(requests[checked_], outcome.tokens.size()));
      if (outcome.finish->reason == FinishReason::max_tokens) {
        ASSERT_EQ(std::ssize(outcome.tokens), requests[checked_].max_tokens);
      }
    }
  }

  Outcome answer(const Tokens& prompt, std::vector<int> turn_ends = {}, int max_tokens = 10) {
    submit({.prompt = prompt, .turn_ends = std::move(turn_ends), .max_tokens = max_tokens});
    finish();
    return outcomes.back();
  }

  HashExecutor executor;
  std::unique_ptr<Scheduler> scheduler;
  std::vector<Request> requests;
  std::vector<Outcome> outcomes;

 private:
  size_t checked_ = 0;
};

}  // namespace sloop::test
