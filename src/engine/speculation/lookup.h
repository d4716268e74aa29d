#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/speculation/hit_rate.h"

namespace sloop {

// Guesses that a text will go on as it did where it last had the same ending. Each guess is held
// against the token that comes, drafted or not, so learning what they are worth costs no rows.
class Lookup {
 public:
  static constexpr int kShortestMatch = 3;
  static constexpr int kLongestMatch = 32;

  // `text` is that of the last call with more at its end. The first call is for the prompt.
  void follow(std::span<const int32_t> text);

  // How many tokens the two places have in common, or 0 if there is no guess.
  [[nodiscard]] int match_length() const { return match_.length; }
  [[nodiscard]] Chances chances() const;
  // Needs a match.
  void guess(std::span<const int32_t> text, std::span<int32_t> drafts) const;

 private:
  struct Match {
    int end = 0;  // The index of the token that followed it.
    int length = 0;
  };

  static constexpr std::array kPriors = {0.3F, 0.5F, 0.7F, 0.85F, 0.93F};

  // An index into kPriors and rates_: one for each power of two.
  static int class_of(int match_length);
  int32_t& latest_like(std::span<const int32_t> text);
  void index(std::span<const int32_t> text);
  void search(std::span<const int32_t> text);

  // Chains of the places that end in tokens of one hash, latest first. 0 ends a chain.
  std::vector<int32_t> latest_;
  std::vector<int32_t> earlier_;  // For each place.
  Match match_;
  std::array<HitRate, kPriors.size()> rates_;
};

}  // namespace sloop
