#include "chat/reply_reader.h"

#include <gtest/gtest.h>

#include <random>

namespace sloop {
namespace {

// Few letters, so that stop strings often match, nearly match and overlap.
std::string random_text(std::mt19937& random, int most_letters) {
  const std::vector<std::string> letters = {"a", "b", "é", "🦜"};
  std::string text;
  for (int left = 1 + static_cast<int>(random() % most_letters); left > 0; --left) {
    text += letters[random() % letters.size()];
  }
  return text;
}

// The plain rule: stop at the first byte that completes a stop string, the longest if several do.
std::string before_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      longest = std::max(longest, text.substr(0, end).ends_with(stop) ? stop.size() : 0);
    }
    if (longest > 0) {
      return text.substr(0, end - longest);
    }
  }
  return text;
}

TEST(StopMatcher, FollowsThePlainRuleHoweverTheTextIsCut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = random_text(random, 20);
    const std::vector stops = {random_text(random, 5), random_text(random, 4)};
    StopMatcher matcher(stops);
    std::string given;
    for (size_t begin = 0, size = 0; begin < text.size(); begin += size) {
      size = 1 + random() % 12;
      given += matcher.push(text.substr(begin, size));
    }
    ASSERT_EQ(given + matcher.finish(), before_stop(text, stops)) << text;
  }
}

TEST(ReplyReader, ScoresExactlyTheBytesOfTheAnswer) {
  const auto tokenizer = make_byte_tokenizer();
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string reasoning = trial % 2 == 0 ? random_text(random, 5) : "";
    const std::string answer = random_text(random, 12);
    const std::vector stops = {random_text(random, 4)};
    const std::string output =
        reasoning.empty() ? answer : fmt::format("<think>\n{}\n</think>\n\n{}", reasoning, answer);

    ReplyReader reader(*tokenizer, {.stop_strings = stops});
    for (const int32_t token : tokenizer->encode(output)) {
      reader.push(token, TokenLogprobs());
    }
    reader.finish(Ending::length);
    const ReplyDelta reply = reader.take().at(0);

    std::string scored;
    for (const ScoredToken& token : reply.tokens) {
      scored += token.bytes;
    }
    ASSERT_EQ(reply.reasoning, reasoning);
    ASSERT_EQ(reply.text, before_stop(answer, stops));
    ASSERT_EQ(scored, reply.text);
    ASSERT_EQ(reply.ending, reply.text == answer ? Ending::length : Ending::stop_string);
  }
}

}  // namespace
}  // namespace sloop
