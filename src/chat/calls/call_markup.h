#pragma once

// How a family of models writes tool calls. Each has a file in markups/.

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "chat/calls/scanner.h"
#include "chat/grammar/notation.h"

namespace sloop {

class ToolSet;

class CallSink {
 public:
  virtual ~CallSink() = default;

  virtual void begin_call(std::string_view name) = 0;
  virtual void add_arguments(std::string_view json) = 0;
  virtual void end_call() = 0;
};

// Reads one block of calls, from after the markup's opening. It settles the input as far as that
// belongs to a call. What it leaves unsettled is text, the opening too if it found no call.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // Returns whether it has finished, which it has once the input has ended.
  virtual bool read(Scanner& input, CallSink& sink) = 0;
  // The output limit fell inside a call: gives what is held back of its arguments.
  virtual void cut_short(Scanner& /*input*/, CallSink& /*sink*/) {}
};

// opening lead CALL (separator CALL)... tail, where a CALL is
// before_name NAME before_arguments ARGUMENTS after_arguments.
struct CallFrame {
  std::string_view opening;
  std::string_view lead;
  std::string_view before_name;
  std::string_view before_arguments;
  std::string_view after_arguments;
  std::string_view separator;  // Empty: a message has one call at most.
  std::string_view tail;
};

// The text that brings tools into the messages, for a template that has no place for them.
struct ToolWording {
  std::string_view before_definitions;  // After the instructions.
  std::string_view between_definitions;
  std::string_view after_definitions;
  bool bare_definitions = false;   // Without {"type": "function", "function": ...} around them.
  std::string_view before_result;  // Empty: a result stays a tool's message, not the user's.
  std::string_view after_result;
};

struct CallMarkup {
  // Part of what its templates make of a call to "f" with the arguments {"k": "v"}. For one with
  // a wording, part of the template itself will do.
  std::string_view evidence;
  CallFrame frame;
  bool only_at_start = false;                        // The opening means nothing after text.
  std::span<const std::string_view> special_tokens;  // Those that are part of a call's text.
  std::unique_ptr<CallReader> (*make_reader)(const ToolSet& tools) = nullptr;
  Notation notation = kJsonNotation;
  const ToolWording* wording = nullptr;
};

extern const CallMarkup kGemmaCalls;
extern const CallMarkup kLlamaCalls;
extern const CallMarkup kMiniCpmCalls;
extern const CallMarkup kPhiCalls;
extern const CallMarkup kQwenJsonCalls;
extern const CallMarkup kQwenTagCalls;

// Reads a tool's or a parameter's name and the mark after it, or nothing.
inline Match take_name(Scanner& input, std::string_view mark, std::string& name) {
  constexpr size_t kMaxNameBytes = 1024;
  Scanner ahead = input;
  const std::string_view text = ahead.take_until(mark);
  if (text.size() > kMaxNameBytes || text.find_first_of("<\n") != std::string_view::npos) {
    return Match::no;
  }
  const Match match = ahead.take(mark);
  if (match == Match::yes && text.empty()) {
    return Match::no;
  }
  if (match == Match::yes) {
    name = text;
    input = ahead;
  }
  return match;
}

}  // namespace sloop
