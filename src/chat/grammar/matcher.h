#pragma once

// Follows a reply through a grammar.
//
// Inside a string of limited length, xgrammar would try every token at every step, which takes a
// tenth of a second. There the mask comes from the grammar without such limits, less the tokens
// that are too long and those that would end the string too soon.

#include <xgrammar/xgrammar.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sloop {

// What the tokens of a vocabulary add to a string.
class TokenShapes {
 public:
  // Each ends a string in some notation.
  static constexpr std::string_view kEndMarks = "\"<]";

  explicit TokenShapes(const std::vector<std::string>& vocabulary);

  // In characters.
  [[nodiscard]] int longest() const { return static_cast<int>(within_.size()) - 1; }
  // The mask of the tokens that begin at most so many characters.
  [[nodiscard]] std::span<const uint32_t> within(int characters) const {
    return within_[characters];
  }
  [[nodiscard]] std::span<const int32_t> holding(char end_mark) const {
    return holding_[kEndMarks.find(end_mark)];
  }

 private:
  std::vector<std::vector<uint32_t>> within_;
  std::vector<std::vector<int32_t>> holding_;
};

class Matcher {
 public:
  // `shapes` must outlive it.
  Matcher(const xgrammar::CompiledGrammar& exact,
          const std::optional<xgrammar::CompiledGrammar>& uncounted, const TokenShapes& shapes);

  void fill_mask(std::span<uint32_t> mask);
  bool accept(int32_t token);
  void rewind(int tokens);
  [[nodiscard]] bool may_end() const { return exact_.IsCompleted(); }

 private:
  int count_room();

  xgrammar::GrammarMatcher exact_;
  std::optional<xgrammar::GrammarMatcher> uncounted_;
  const TokenShapes* shapes_;
};

}  // namespace sloop
