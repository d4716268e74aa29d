#pragma once

#include <cstdint>
#include <string_view>

namespace sloop {

inline constexpr std::string_view kSpaces = " \t\r\n";

// Undecided: the text so far is the start of the mark. The greater of two stands for either.
enum class Match : uint8_t { no, undecided, yes };

// A place in a text of which more may come.
struct Scanner {
  std::string_view text;
  bool ended = false;  // No more will come.
  size_t position = 0;
  size_t settled = 0;  // What lies before this is accounted for, and is never read again.

  [[nodiscard]] std::string_view rest() const { return text.substr(position); }
  [[nodiscard]] bool exhausted() const { return position == text.size(); }
  [[nodiscard]] bool awaits_more() const { return exhausted() && !ended; }

  [[nodiscard]] Match sees(std::string_view mark) const {
    if (rest().starts_with(mark)) {
      return Match::yes;
    }
    return !ended && mark.starts_with(rest()) ? Match::undecided : Match::no;
  }

  // Whether the mark or the very end is next.
  [[nodiscard]] Match sees_end_or(std::string_view mark) const {
    return ended && exhausted() ? Match::yes : sees(mark);
  }

  Match take(std::string_view mark) {
    const Match match = sees(mark);
    position += match == Match::yes ? mark.size() : 0;
    return match;
  }

  bool took(std::string_view mark) { return take(mark) == Match::yes; }

  std::string_view take_bytes(size_t count) {
    const std::string_view taken = text.substr(position, count);
    position += taken.size();
    return taken;
  }

  std::string_view take_until_any(std::string_view bytes) {
    return take_bytes(rest().find_first_of(bytes));
  }

  // Stops before the mark, or before what may become it.
  std::string_view take_until(std::string_view mark) {
    const size_t begin = position;
    take_until_any(mark.substr(0, 1));
    while (!exhausted() && sees(mark) == Match::no) {
      ++position;
      take_until_any(mark.substr(0, 1));
    }
    return text.substr(begin, position - begin);
  }

  void skip_spaces() { take_bytes(rest().find_first_not_of(kSpaces)); }
  void settle() { settled = position; }
};

}  // namespace sloop
