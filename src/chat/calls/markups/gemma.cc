// Gemma 4: <|tool_call>call:f{k:<|"|>v<|"|>,n:1}<tool_call|>, with the keys in order.

#include <array>
#include <optional>

#include "chat/calls/json_reader.h"

namespace sloop {
namespace {

constexpr std::string_view kOpening = "<|tool_call>";
constexpr std::string_view kClosing = "<tool_call|>";
constexpr std::array<std::string_view, 3> kGemmaTokens = {kOpening, kClosing, kRawQuote};

constexpr ObjectSyntax kObject = {.open = "{", .close = "}", .comma = ",", .after_key = ":"};
constexpr StringSyntax kString = {.open = kRawQuote, .close = kRawQuote, .forbidden = kRawQuote};

class GemmaReader final : public CallReader {
 public:
  bool read(Scanner& input, CallSink& sink) override {
    if (!arguments_) {
      Scanner ahead = input;
      std::string name;
      Match match = ahead.take("call:");
      match = match == Match::yes ? take_name(ahead, "{", name) : match;
      if (match != Match::yes) {
        return match == Match::no;
      }
      input.position = ahead.position - 1;  // The brace is the arguments'.
      arguments_.emplace(name, kClosing);
    }
    if (status_ == ArgumentsReader::Status::unfinished) {
      status_ = arguments_->read(input, sink);
    }
    if (status_ != ArgumentsReader::Status::done) {
      return status_ == ArgumentsReader::Status::no_call;
    }
    input.skip_spaces();
    const Match closing = input.take(kClosing);
    if (closing == Match::yes) {
      input.settle();
    }
    return closing != Match::undecided;
  }

 private:
  std::optional<ArgumentsReader> arguments_;
  ArgumentsReader::Status status_ = ArgumentsReader::Status::unfinished;
};

}  // namespace

constinit const CallMarkup kGemmaCalls = {
    .evidence = "<|tool_call>call:f{k:",
    .frame = {.opening = kOpening,
              .before_name = "call:",
              .separator = "<tool_call|><|tool_call>",
              .tail = kClosing},
    .special_tokens = kGemmaTokens,
    .make_reader = [](const ToolSet&) -> std::unique_ptr<CallReader> {
      return std::make_unique<GemmaReader>();
    },
    .notation = {.arguments = kObject,
                 .parameter_string = kString,
                 .object = kObject,
                 .string = kString,
                 .sorts_keys = true}};

}  // namespace sloop
