#include "chat/calls/json_reader.h"

#include <optional>

#include "base/error.h"
#include "chat/calls/tool_set.h"
#include "text/jinja/json_values.h"

namespace sloop {
namespace {

// Empty for JSON that is no string.
std::string text_of(std::string_view json) {
  try {
    return std::string(jinja::value_from_json(json, "a call").string().view());
  } catch (const Error&) {
    return "";
  }
}

class JsonReader final : public CallReader {
 public:
  JsonReader(std::string_view closing, const ToolSet* untagged)
      : closing_(closing),
        untagged_(untagged),
        state_(untagged != nullptr ? State::member : State::object) {}

  bool read(Scanner& input, CallSink& sink) override {
    while (state_ != State::finished && step(input, sink)) {
    }
    return state_ == State::finished;
  }

 private:
  enum class State : uint8_t { object, member, key, colon, value, whole_value, after, finished };

  // What is known of the object being read.
  struct Call {
    std::string name;
    std::optional<std::string> arguments;  // Those that could not be streamed.
    bool delivered = false;
  };

  // This and the like return false when they need more input.
  bool step(Scanner& input, CallSink& sink) {
    if (arguments_) {
      return stream_arguments(input, sink);
    }
    if (state_ == State::key || state_ == State::whole_value) {
      return read_whole(input);
    }
    input.skip_spaces();
    if (input.awaits_more() || input.sees(closing_) == Match::undecided) {
      return false;
    }
    if (state_ == State::object) {
      call_ = {};
      state_ = input.took("[") ? State::object : input.took("{") ? State::member : State::finished;
    } else if (state_ == State::member) {
      read_member(input, sink);
    } else if (state_ == State::colon) {
      state_ = input.took(":") ? State::value : State::finished;
    } else if (state_ == State::value) {
      begin_value(input);
    } else {
      read_after(input);
    }
    return true;
  }

  void read_member(Scanner& input, CallSink& sink) {
    if (input.took("}") || input.sees_end_or(closing_) == Match::yes) {
      state_ = call_.delivered || deliver(sink) ? State::after : State::finished;
      if (state_ == State::after) {
        input.settle();
      }
    } else if (!input.took(",")) {
      begin_whole(State::key);
    }
  }

  void begin_value(const Scanner& input) {
    if (is_arguments_key() && !call_.name.empty() && !call_.delivered &&
        input.rest().starts_with('{')) {
      arguments_.emplace(call_.name, closing_);
    } else {
      begin_whole(State::whole_value);
    }
  }

  void read_after(Scanner& input) {
    if (input.took(closing_)) {
      input.settle();
      state_ = State::finished;
    } else if (input.took("]") || input.took("}")) {
      input.settle();
    } else {
      state_ = input.took(",") || input.took(";") || input.rest().starts_with('{')
                   ? State::object
                   : State::finished;
    }
  }

  bool stream_arguments(Scanner& input, CallSink& sink) {
    const ArgumentsReader::Status status = arguments_->read(input, sink);
    if (status == ArgumentsReader::Status::unfinished) {
      return false;
    }
    arguments_.reset();
    call_.delivered = status == ArgumentsReader::Status::done;
    state_ = call_.delivered ? State::member : State::finished;
    return true;
  }

  void begin_whole(State state) {
    state_ = state;
    value_ = LooseJson(closing_);
    json_.clear();
  }

  bool read_whole(Scanner& input) {
    const LooseJson::Status status = value_.read(input, json_);
    if (status == LooseJson::Status::unfinished) {
      return false;
    }
    const bool is_key = state_ == State::key;
    const bool is_good = status == LooseJson::Status::done && (is_key ? keep_key() : keep_value());
    state_ = !is_good ? State::finished : is_key ? State::colon : State::member;
    return true;
  }

  bool keep_key() {
    key_ = text_of(json_);
    return untagged_ == nullptr || is_arguments_key() || key_ == "name" || key_ == "type";
  }

  bool keep_value() {
    if (key_ == "name") {
      call_.name = text_of(json_);
      return !call_.name.empty() &&
             (untagged_ == nullptr || untagged_->find(call_.name) != nullptr);
    }
    if (is_arguments_key()) {
      // Some models have learnt the wire format, in which the arguments are a string of JSON.
      call_.arguments = json_ == "null"          ? "{}"
                        : json_.starts_with('"') ? read_loose_json(text_of(json_)).value_or("")
                                                 : json_;
      return call_.arguments->starts_with('{');
    }
    // Beside the name, a stranger may be an argument that was put in the wrong place.
    return call_.delivered || key_ == "type" || key_ == "id";
  }

  bool deliver(CallSink& sink) const {
    if (call_.name.empty() || (untagged_ != nullptr && !call_.arguments)) {
      return false;
    }
    sink.begin_call(call_.name);
    sink.add_arguments(call_.arguments.value_or("{}"));
    sink.end_call();
    return true;
  }

  [[nodiscard]] bool is_arguments_key() const {
    return key_ == "arguments" || key_ == "parameters";
  }

  std::string_view closing_;
  const ToolSet* untagged_;
  State state_;
  Call call_;
  std::string key_;
  LooseJson value_;
  std::string json_;  // Of value_.
  std::optional<ArgumentsReader> arguments_;
};

}  // namespace

ArgumentsReader::Status ArgumentsReader::read(Scanner& input, CallSink& sink) {
  if (state_ == State::reading) {
    const LooseJson::Status status = json_.read(input, held_);
    if (status != LooseJson::Status::unfinished) {
      state_ = status == LooseJson::Status::done ? State::done : State::broken;
    }
  }
  if (state_ != State::done && !json_.has_inner_value()) {
    return state_ == State::reading ? Status::unfinished : Status::no_call;
  }
  if (state_ == State::broken && input.sees_end_or(closing_) != Match::undecided) {
    const bool lacks_only_brackets =
        input.sees_end_or(closing_) == Match::yes && json_.close(held_);
    state_ = lacks_only_brackets ? State::done : State::copying;
  }
  if (state_ == State::copying) {
    held_ += input.take_until(closing_);
    state_ = input.sees_end_or(closing_) == Match::yes ? State::done : state_;
  }

  if (!std::exchange(begun_, true)) {
    sink.begin_call(name_);
  }
  sink.add_arguments(std::exchange(held_, {}));
  input.settle();
  if (state_ != State::done) {
    return Status::unfinished;
  }
  sink.end_call();
  return Status::done;
}

std::unique_ptr<CallReader> make_json_reader(std::string_view closing, const ToolSet* untagged) {
  return std::make_unique<JsonReader>(closing, untagged);
}

}  // namespace sloop
