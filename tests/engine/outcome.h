#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "engine/request.h"
#include "tests/models/tiny_config.h"

namespace sloop::test {

using Tokens = std::vector<int32_t>;

inline Tokens random_tokens(int count, uint64_t seed) {
  Tokens tokens(count);
  for (int index = 0; index < count; ++index) {
    tokens[index] = static_cast<int32_t>(hash_counter(seed, index) % kTinyVocabulary);
  }
  return tokens;
}

template <typename Element>
std::vector<Element> joined(std::vector<Element> first, const std::vector<Element>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// All of a request's events in one.
struct Outcome : Event {
  void add(Event event) {
    EXPECT_FALSE(finish) << "an event follows the last";
    event.tokens = joined(std::move(tokens), event.tokens);
    event.logprobs = joined(std::move(logprobs), event.logprobs);
    event.prompt_logprobs = joined(std::move(prompt_logprobs), event.prompt_logprobs);
    Event::operator=(std::move(event));
  }
};

}  // namespace sloop::test
