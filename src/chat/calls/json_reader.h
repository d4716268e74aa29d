#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "chat/calls/call_markup.h"
#include "chat/calls/loose_json.h"

namespace sloop {

// Streams one call whose arguments are an object, from its opening brace. The call begins with its
// first value. What goes wrong after that is passed on as written, for the client to refuse: to
// close the object there would make a valid call out of half an argument.
class ArgumentsReader {
 public:
  enum class Status : uint8_t { unfinished, done, no_call };

  ArgumentsReader(std::string name, std::string_view closing)
      : name_(std::move(name)), closing_(closing), json_(closing) {}

  Status read(Scanner& input, CallSink& sink);

 private:
  enum class State : uint8_t { reading, broken, copying, done };

  std::string name_;
  std::string_view closing_;
  LooseJson json_;
  State state_ = State::reading;
  std::string held_;
  bool begun_ = false;
};

// Reads {"name": ..., "arguments": {...}}, or several, or a list of them, up to `closing`.
// Where nothing but its shape tells a call from an answer, `untagged` has the tools: the opening
// is then the first brace, and the object must name one of them and hold nothing else.
std::unique_ptr<CallReader> make_json_reader(std::string_view closing,
                                             const ToolSet* untagged = nullptr);

}  // namespace sloop
