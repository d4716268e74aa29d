#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/calls/call_markup.h"
#include "chat/completion.h"

namespace sloop {

// Text, or what is new in a call, which has no id yet.
struct OutputPiece {
  std::string text;
  size_t offset = 0;  // Of the text, in all that the splitter was given.
  std::optional<CallDelta> call;
};

// Splits a model's text into text and calls as it comes, the same however it is cut. Markup that
// is no call stays text. White space before a call, and after the last, is left out.
class CallSplitter final : private CallSink {
 public:
  // The markup and the tools must outlive it. `only_at_start`: no call follows text.
  CallSplitter(const CallMarkup& markup, const ToolSet& tools, bool only_at_start = false);

  std::vector<OutputPiece> push(std::string_view text);
  // Gives what was held back. A call stays open if the output limit cut it short.
  std::vector<OutputPiece> finish(bool cut_short);

 private:
  void begin_call(std::string_view name) override;
  void add_arguments(std::string_view json) override;
  void end_call() override;
  CallDelta& open_call();

  void scan(bool ended);
  bool read_text();
  void end_block();
  void give_text(std::string_view text);

  const CallMarkup* markup_;
  const ToolSet* tools_;
  bool only_at_start_;

  std::string buffer_;  // From the first byte that is not settled.
  size_t dropped_ = 0;  // The bytes before it.
  Scanner input_;
  std::unique_ptr<CallReader> reader_;  // Inside a block.
  std::string spaces_;                  // Held back, since a call may follow.
  std::vector<OutputPiece> pieces_;
  int calls_ = 0;
  bool block_has_call_ = false;
  bool in_call_ = false;
  bool has_text_ = false;
  bool follows_call_ = false;  // No text has come since one.
};

// Keeps back the calls that a model's reasoning ends with. They are real if the turn ends there.
class ReasoningCalls {
 public:
  ReasoningCalls(const CallMarkup& markup, const ToolSet& tools)
      : tools_(&tools), splitter_(markup, tools) {}

  // Returns the reasoning that is known to be no more than that.
  std::string push(std::string_view reasoning);
  // Returns the rest as reasoning, since an answer has followed or the reply was cut short.
  std::string release();
  // The turn has ended: returns the calls, or none and the rest in `reasoning`.
  std::vector<CallDelta> finish(std::string& reasoning);

 private:
  std::string take(std::vector<OutputPiece> pieces);

  const ToolSet* tools_;
  CallSplitter splitter_;
  std::string held_;
  size_t given_ = 0;
  std::vector<CallDelta> calls_;  // In held_, one delta for each.
};

}  // namespace sloop
