#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "chat/calls/scanner.h"

namespace sloop {

// Gemma's quotation mark, between two of which nothing is escaped.
inline constexpr std::string_view kRawQuote = "<|\"|>";

// The text as it stands between the quotation marks of a JSON string.
std::string escape_json(std::string_view text);

// Turns one value into JSON as it is written. Besides JSON it reads only what has one meaning:
// Python's literals, Gemma's strings, bare keys, trailing commas, and strings with raw line breaks
// or stray backslashes.
class LooseJson {
 public:
  enum class Status : uint8_t { unfinished, done, broken };

  // A string whose closing quote was forgotten breaks off at a line that starts with `closing`.
  explicit LooseJson(std::string_view closing = {}) : closing_(closing) {}

  // Appends to `json`, which then lacks nothing that was taken but white space.
  Status read(Scanner& input, std::string& json);
  // Adds the brackets that are missing after a whole value. False if more than those is missing.
  bool close(std::string& json);

  // Whether a value has begun inside the outermost brackets.
  [[nodiscard]] bool has_inner_value() const { return has_inner_value_; }

 private:
  enum class State : uint8_t { value, key, colon, after_value, string, word };

  // Each gives nothing if it has moved on to another state.
  std::optional<Status> read_item(Scanner& input, std::string& json);
  std::optional<Status> read_punctuation(Scanner& input, std::string& json);
  std::optional<Status> read_string(Scanner& input, std::string& json);
  std::optional<Status> read_word(Scanner& input, std::string& json);
  bool take_closer(Scanner& input, std::string& json);

  std::string_view closing_;
  State state_ = State::value;
  std::string closers_;  // Of the open brackets, innermost last.
  std::string_view quote_;
  std::string word_;
  bool in_key_ = false;
  bool owes_comma_ = false;
  bool has_inner_value_ = false;
};

// The JSON of a text that is one such value and nothing else.
std::optional<std::string> read_loose_json(std::string_view text);

}  // namespace sloop
