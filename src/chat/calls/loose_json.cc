#include "chat/calls/loose_json.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/jinja/printing.h"

namespace sloop {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr std::array<std::string_view, 3> kQuotes = {"\"", "'", kRawQuote};
constexpr std::string_view kAfterWord = ",:{}[]\"'<\\ \t\r\n";
constexpr std::string_view kAfterBareKey = kAfterWord.substr(0, kAfterWord.find(' '));

bool is_number(std::string_view word) {
  Scanner input = {.text = word, .ended = true};
  const auto take_digits = [&] {
    return !input.take_bytes(input.rest().find_first_not_of("0123456789")).empty();
  };
  input.take("-");
  if (!(input.took("0") || take_digits()) || (input.took(".") && !take_digits())) {
    return false;
  }
  if (input.took("e") || input.took("E")) {
    input.take(input.rest().starts_with('+') ? "+" : "-");
    return take_digits() && input.exhausted();
  }
  return input.exhausted();
}

// Empty for a word that is no value.
std::string_view json_of_word(std::string_view word) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kPythonWords = {
      {{"True", "true"}, {"False", "false"}, {"None", "null"}}};
  for (const auto& [python, json] : kPythonWords) {
    if (word == python || word == json) {
      return json;
    }
  }
  return is_number(word) ? word : "";
}

// At a backslash. False if too little of the escape has come.
bool read_escape(Scanner& input, std::string& json) {
  const std::string_view rest = input.rest();
  const size_t size = rest.starts_with("\\u") ? 6 : 2;
  if (rest.size() < size && !input.ended) {
    return false;
  }
  const bool is_valid = rest.size() >= size &&
                        (size == 2 ? rest.substr(1, 1).find_first_of("\"\\/bfnrt") == 0
                                   : rest.find_first_not_of("0123456789abcdefABCDEF", 2) >= size);
  if (is_valid) {
    json += input.take_bytes(size);
  } else if (input.took("\\'")) {
    json += '\'';
  } else {
    json += escape_json(input.take_bytes(1));
  }
  return true;
}

}  // namespace

std::string escape_json(std::string_view text) {
  const jinja::String quoted = jinja::to_json(jinja::String(text));
  return std::string(quoted.view().substr(1, quoted.view().size() - 2));
}

LooseJson::Status LooseJson::read(Scanner& input, std::string& json) {
  std::optional<Status> status;
  while (!status) {
    if (state_ == State::string) {
      status = read_string(input, json);
    } else if (state_ == State::word) {
      status = read_word(input, json);
    } else if (state_ == State::after_value && closers_.empty()) {
      status = Status::done;
    } else if (input.skip_spaces(); input.exhausted()) {
      status = Status::unfinished;
    } else if (state_ == State::value || state_ == State::key) {
      status = read_item(input, json);
    } else {
      status = read_punctuation(input, json);
    }
  }
  return status == Status::unfinished && input.ended ? Status::broken : *status;
}

bool LooseJson::close(std::string& json) {
  if (state_ != State::after_value) {
    return false;
  }
  json.append(closers_.rbegin(), closers_.rend());
  closers_.clear();
  return true;
}

std::optional<LooseJson::Status> LooseJson::read_item(Scanner& input, std::string& json) {
  in_key_ = state_ == State::key;
  if ((in_key_ || closers_.ends_with(']')) && take_closer(input, json)) {
    return std::nullopt;
  }
  const auto* quote = std::ranges::find_if(
      kQuotes, [&](std::string_view mark) { return input.sees(mark) != Match::no; });
  if (quote != kQuotes.end() && input.sees(*quote) == Match::undecided) {
    return Status::unfinished;
  }
  const char first = input.rest().front();
  const bool opens = !in_key_ && (first == '{' || first == '[') && closers_.size() < kMaxDepth;
  if (quote == kQuotes.end() && !opens && kAfterWord.find(first) != std::string_view::npos) {
    return Status::broken;
  }

  json += std::exchange(owes_comma_, false) ? ", " : "";
  has_inner_value_ = has_inner_value_ || (!in_key_ && !closers_.empty());
  if (opens) {
    json += input.take_bytes(1);
    closers_ += first == '{' ? '}' : ']';
    state_ = first == '{' ? State::key : State::value;
  } else if (quote != kQuotes.end()) {
    quote_ = *quote;
    input.take(quote_);
    json += '"';
    state_ = State::string;
  } else {
    state_ = State::word;
  }
  return std::nullopt;
}

std::optional<LooseJson::Status> LooseJson::read_punctuation(Scanner& input, std::string& json) {
  if (state_ == State::colon && input.took(":")) {
    json += ": ";
    state_ = State::value;
  } else if (state_ == State::after_value && input.took(",")) {
    owes_comma_ = true;
    state_ = closers_.back() == '}' ? State::key : State::value;
  } else if (state_ == State::colon || !take_closer(input, json)) {
    return Status::broken;
  }
  return std::nullopt;
}

bool LooseJson::take_closer(Scanner& input, std::string& json) {
  if (!input.rest().starts_with(closers_.back())) {
    return false;
  }
  json += input.take_bytes(1);
  closers_.pop_back();
  owes_comma_ = false;
  state_ = State::after_value;
  return true;
}

std::optional<LooseJson::Status> LooseJson::read_string(Scanner& input, std::string& json) {
  const bool is_raw = quote_ == kRawQuote;
  json += escape_json(is_raw ? input.take_until(quote_) : input.take_until_any("\"'\\\n"));
  if (input.took(quote_)) {
    json += '"';
    state_ = in_key_ ? State::colon : State::after_value;
    return std::nullopt;
  }
  if (is_raw || input.exhausted()) {
    return Status::unfinished;
  }
  if (input.rest().starts_with('\\')) {
    return read_escape(input, json) ? std::nullopt : std::optional(Status::unfinished);
  }
  Scanner line = input;
  if (!closing_.empty() && line.took("\n") && line.sees(closing_) != Match::no) {
    return line.sees(closing_) == Match::yes ? Status::broken : Status::unfinished;
  }
  json += escape_json(input.take_bytes(1));
  return std::nullopt;
}

std::optional<LooseJson::Status> LooseJson::read_word(Scanner& input, std::string& json) {
  word_ += input.take_until_any(in_key_ ? kAfterBareKey : kAfterWord);
  if (input.awaits_more()) {
    return Status::unfinished;
  }
  std::string word = std::exchange(word_, {});
  if (in_key_) {
    word.resize(word.find_last_not_of(kSpaces) + 1);
    json.append("\"").append(escape_json(word)).append("\"");
    state_ = State::colon;
  } else if (const std::string_view value = json_of_word(word); !value.empty()) {
    json += value;
    state_ = State::after_value;
  } else {
    json += word;
    return Status::broken;
  }
  return std::nullopt;
}

std::optional<std::string> read_loose_json(std::string_view text) {
  Scanner input = {.text = text, .ended = true};
  std::string json;
  const bool is_value = LooseJson().read(input, json) == LooseJson::Status::done;
  input.skip_spaces();
  return is_value && input.exhausted() ? std::optional(json) : std::nullopt;
}

}  // namespace sloop
