#pragma once

#include <optional>
#include <string>

#include "chat/calls/call_markup.h"
#include "chat/calls/tool_set.h"
#include "chat/completion.h"
#include "chat/grammar/grammar.h"

namespace sloop {

// What a request demands of the answer and the calls.
struct ReplyDemands {
  const OutputFormat* output;
  const ToolChoice* choice;
  const ToolSet* tools;
  const CallMarkup* markup;
  bool follows_reasoning = false;
  // The tag that ends the reasoning, where it is no single token and so must be in the grammar.
  std::string_view spelled_close;
};

// Whether the reply needs a grammar. Fails for a choice that the tools do not allow.
bool is_constrained(const OutputFormat& output, const ToolChoice& choice, const ToolSet& tools);

// Throws SchemaError.
Grammar write_reply_grammar(const ReplyDemands& demands);

}  // namespace sloop
