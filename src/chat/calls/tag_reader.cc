#include "chat/calls/tag_reader.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "chat/calls/loose_json.h"
#include "chat/calls/tool_set.h"

namespace sloop {
namespace {

// Where a string will do, a longer text is one, and need not wait to be told from a number.
constexpr size_t kMaxScalarBytes = 32;
// Between two tags. It bounds how often a byte is looked at.
constexpr size_t kMaxGapBytes = 64;

JsonTypes type_starting_with(char first) {
  switch (first) {
    case '{':
      return kObjectType;
    case '[':
      return kArrayType;
    case 't':
    case 'f':
      return kBooleanType;
    case 'n':
      return kNullType;
    case '"':
      return 0;  // In a text, quotation marks are its own.
    default:
      return kNumberType;
  }
}

// A parameter's text as the JSON value that its schema asks for, or else as a string.
class TypedValue {
 public:
  explicit TypedValue(JsonTypes types = kAnyType) : types_(types) {}

  // Both return the JSON that is new.
  std::string push(std::string_view text) {
    if (is_string_) {
      return escape_json(text);
    }
    held_ += text;
    is_string_ = must_be_string();
    return is_string_ ? '"' + escape_json(std::exchange(held_, {})) : "";
  }

  std::string finish() {
    if (is_string_) {
      return "\"";
    }
    const std::optional<std::string> json = read_loose_json(held_);
    // With no string among the types, any value is likelier meant than a text that looks like it.
    const bool fits =
        json && ((types_ & kStringType) == 0 || (types_ & type_starting_with(json->front())) != 0);
    return fits ? *json : '"' + escape_json(held_) + '"';
  }

  [[nodiscard]] const std::string& held() const { return held_; }

 private:
  [[nodiscard]] bool must_be_string() const {
    if ((types_ & kStringType) == 0 || held_.size() <= kMaxScalarBytes) {
      return types_ == kStringType;
    }
    const size_t first = held_.substr(0, kMaxScalarBytes).find_first_not_of(kSpaces);
    return first == std::string::npos ||
           (types_ & type_starting_with(held_[first]) & (kObjectType | kArrayType)) == 0;
  }

  JsonTypes types_;
  std::string held_;
  bool is_string_ = false;
};

// Takes the marks and the spaces after each. An empty one is passed over.
Match take_all(Scanner& input, std::initializer_list<std::string_view> marks) {
  for (const std::string_view mark : marks) {
    if (const Match match = input.take(mark); match != Match::yes) {
      return match;
    }
    if (!mark.empty()) {
      const std::string_view gap = input.rest().substr(0, kMaxGapBytes);
      input.take_bytes(std::min(gap.size(), gap.find_first_not_of(kSpaces)));
    }
  }
  return Match::yes;
}

class TagReader final : public CallReader {
 public:
  TagReader(const CallTags& tags, const ToolSet& tools) : tags_(&tags), tools_(&tools) {}

  bool read(Scanner& input, CallSink& sink) override {
    while (state_ != State::finished && step(input, sink)) {
    }
    return state_ == State::finished;
  }

  void cut_short(Scanner& input, CallSink& sink) override {
    if (state_ == State::value) {
      sink.add_arguments(value_.push(input.rest()));
      sink.add_arguments(value_.held());
    }
  }

 private:
  enum class State : uint8_t { function, name, between, key, value_start, value, after, finished };

  // This and the like return false when they need more input.
  bool step(Scanner& input, CallSink& sink) {
    switch (state_) {
      case State::function:
        input.skip_spaces();
        return advance(input.take(tags_->open_function), State::name);
      case State::name:
        return advance(take_name(input, tags_->after_name, name_), State::between);
      case State::between:
        return read_between(input, sink);
      case State::key:
        return read_key(input, sink);
      case State::value_start:
        return read_value_start(input);
      case State::value:
        return read_value(input, sink);
      default:
        return read_after(input);
    }
  }

  bool advance(Match match, State next) {
    if (match != Match::undecided) {
      state_ = match == Match::yes ? next : State::finished;
    }
    return match != Match::undecided;
  }

  bool read_between(Scanner& input, CallSink& sink) {
    input.skip_spaces();
    const Match parameter = input.sees(tags_->open_parameter);
    const Match ending = sees_ending(input);
    if (parameter == Match::undecided || ending == Match::undecided) {
      return false;
    }
    if (input.took(tags_->open_parameter)) {
      state_ = State::key;
    } else if (ending == Match::yes) {
      add(sink, parameters_ == 0 ? "{}" : "}");
      sink.end_call();
      input.take(tags_->close_function);
      input.settle();
      state_ = tags_->close_block.empty() ? State::finished : State::after;
    } else {
      give_up(sink);
    }
    return true;
  }

  bool read_key(Scanner& input, CallSink& sink) {
    std::string key;
    const Match match = take_name(input, tags_->after_name, key);
    if (match == Match::yes) {
      add(sink, (parameters_ == 0 ? "{\"" : ", \"") + escape_json(key) + "\": ");
      ++parameters_;
      value_ = TypedValue(tools_->types_of(name_, key));
      input.settle();
      state_ = State::value_start;
    } else if (match == Match::no) {
      give_up(sink);
    }
    return match != Match::undecided;
  }

  bool read_value_start(Scanner& input) {
    const Match verbatim =
        tags_->open_verbatim.empty() ? Match::no : input.take(tags_->open_verbatim);
    if (verbatim == Match::undecided || input.take(tags_->padding) == Match::undecided) {
      return false;
    }
    trailer_ = verbatim == Match::yes ? tags_->close_verbatim : tags_->padding;
    is_verbatim_ = verbatim == Match::yes;
    input.settle();
    state_ = State::value;
    return true;
  }

  bool read_value(Scanner& input, CallSink& sink) {
    const size_t begin = input.position;
    Scanner after = input;
    Match ending = Match::no;
    while (!input.exhausted() && (ending = take_value_end(after)) == Match::no) {
      input.take_bytes(1);
      input.take_until_any("\n<]");
      after = input;
    }
    sink.add_arguments(value_.push(input.text.substr(begin, input.position - begin)));
    if (ending == Match::yes) {
      sink.add_arguments(value_.finish());
      input = after;
      state_ = State::between;
    } else if (input.ended) {
      sink.add_arguments(value_.held());
      give_up(sink);
    }
    input.settle();
    return state_ != State::value;
  }

  // A closing tag that more of the value follows is a quoted one. One that is missing is forgiven
  // only at the end of the turn.
  Match take_value_end(Scanner& input) const {
    const Match trailer = input.take(trailer_);
    if (trailer == Match::undecided || (trailer == Match::no && is_verbatim_)) {
      return trailer;
    }
    Scanner unclosed = input;
    Match match = take_all(input, {tags_->close_parameter});
    if (match == Match::yes) {
      match = input.sees(tags_->open_parameter);
      return match == Match::yes ? match : std::max(match, sees_ending(input));
    }
    Scanner end = unclosed;
    const Match last = take_all(end, {tags_->close_function, tags_->close_block});
    if (last == Match::yes && end.exhausted()) {
      input = unclosed;
      return end.ended ? Match::yes : Match::undecided;
    }
    return last == Match::undecided ? last : match;
  }

  [[nodiscard]] Match sees_ending(const Scanner& input) const {
    const Match function = input.sees_end_or(tags_->close_function);
    return function == Match::yes || tags_->close_block.empty()
               ? function
               : std::max(function, input.sees(tags_->close_block));
  }

  // Some models write several functions in one block.
  bool read_after(Scanner& input) {
    input.skip_spaces();
    const Match match = input.take(tags_->close_block);
    if (match == Match::yes) {
      input.settle();
      state_ = State::finished;
    } else if (match == Match::no) {
      parameters_ = 0;
      state_ = State::function;
    }
    return match != Match::undecided;
  }

  void add(CallSink& sink, std::string_view json) const {
    if (parameters_ == 0) {
      sink.begin_call(name_);
    }
    sink.add_arguments(json);
  }

  // The arguments stay unclosed, so that no client runs half a call.
  void give_up(CallSink& sink) {
    if (parameters_ > 0) {
      sink.end_call();
    }
    state_ = State::finished;
  }

  const CallTags* tags_;
  const ToolSet* tools_;
  State state_ = State::function;
  std::string name_;
  int parameters_ = 0;
  TypedValue value_;
  std::string_view trailer_;  // What comes between the value and its closing tag.
  bool is_verbatim_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_tag_reader(const CallTags& tags, const ToolSet& tools) {
  return std::make_unique<TagReader>(tags, tools);
}

}  // namespace sloop
