#pragma once

#include "chat/completion_job.h"
#include "text/jinja/value.h"

namespace sloop {

// Runs a request through a CompletionJob with scripted or random tokens in place of a model's.
class ReplyDriver {
 public:
  explicit ReplyDriver(const ChatFormat& format)
      : format_(&format),
        builder_(format),
        compiler_(make_grammar_compiler(format, builder_.call_markup())) {}

  // tests/chat/replies.py describes the fields.
  jinja::Dict run(const jinja::Value& request);

 private:
  const ChatFormat* format_;
  PromptBuilder builder_;
  GrammarCompiler compiler_;
};

}  // namespace sloop
