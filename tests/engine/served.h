#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "tests/engine/tiny_engine.h"

namespace sloop::test {

inline Request greedy(const Tokens& prompt, std::optional<int> max_tokens) {
  return {.prompt = prompt, .sampling = {.temperature = 0}, .max_tokens = max_tokens};
}

// Asks for log probabilities, which show a change of one bit that the tokens would hide.
inline Request scored(const Tokens& prompt, int max_tokens) {
  Request request = greedy(prompt, max_tokens);
  request.sampling.presence_penalty = 0.5;
  request.logprobs = 1;
  return request;
}

inline void expect_same_bits(const Outcome& actual, const Outcome& expected) {
  ASSERT_EQ(actual.tokens, expected.tokens);
  ASSERT_EQ(actual.logprobs.size(), expected.logprobs.size());
  for (size_t index = 0; index < actual.logprobs.size(); ++index) {
    ASSERT_EQ(actual.logprobs[index].chosen.value, expected.logprobs.at(index).chosen.value);
  }
}

// The tags are indices.
inline std::vector<Outcome> read_all(Inbox& inbox, size_t count) {
  std::vector<Outcome> outcomes(count);
  for (size_t finished = 0; finished < count;) {
    std::vector<Event> events = inbox.wait(std::chrono::minutes(2));
    if (events.empty()) {
      fail("the engine has gone silent");
    }
    for (Event& event : events) {
      finished += event.finish ? 1 : 0;
      outcomes.at(event.tag).add(std::move(event));
    }
  }
  return outcomes;
}

struct Served {
  Served(Backend& backend, const char* family, EngineOptions options,
         const ServingOptions& serving = {}, std::shared_ptr<CacheStore> store = {})
      : Served([&] { return random_model(backend, tiny_config(family)); }, options, serving,
               std::move(store)) {}
  Served(const std::function<Model()>& open, EngineOptions options, const ServingOptions& serving,
         std::shared_ptr<CacheStore> store)
      : model(open()),
        engine(model, plan_memory(model, with_logprobs(options)), serving, std::move(store)) {}

  static EngineOptions with_logprobs(EngineOptions options) {
    options.logprobs = true;
    return options;
  }

  std::vector<Outcome> answer_all(std::vector<Request> requests) {
    for (size_t index = 0; index < requests.size(); ++index) {
      requests[index].tag = index;
    }
    const auto inbox = std::make_shared<Inbox>();
    return read_all(*inbox, engine.submit(std::move(requests), inbox).size());
  }

  Outcome answer(const Request& request) { return answer_all({request}).front(); }

  Model model;
  Engine engine;
};

}  // namespace sloop::test
