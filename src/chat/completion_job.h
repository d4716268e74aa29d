#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/completion.h"
#include "chat/grammar/grammar_compiler.h"
#include "chat/prompt_builder.h"
#include "chat/reply_reader.h"

namespace sloop {

struct ReplyDemands;

// The compiler for the replies of a format, which must outlive it.
GrammarCompiler make_grammar_compiler(const ChatFormat& format, const CallMarkup& markup);

// One CompletionRequest as the engine's requests, and their events as calls to its listener. It
// knows nothing of threads or of the engine itself.
class CompletionJob {
 public:
  // Renders and tokenises. Fails for a request that cannot be answered.
  CompletionJob(const ChatFormat& format, const PromptBuilder& builder, int context_tokens,
                CompletionRequest request);

  // The grammar that the replies must follow, or empty. constrain() takes it once compiled.
  [[nodiscard]] const Grammar& grammar() const { return grammar_; }
  void constrain(const CompiledGrammar& grammar);

  // The tag of each is the index of its reply. They are taken once.
  [[nodiscard]] const std::vector<Request>& requests() const { return requests_; }
  std::vector<Request> take_requests() { return std::move(requests_); }

  // What the event adds to its reply. After a delta with an ending, the engine's request has no
  // more use. Fails if the request failed, or was cancelled before its reply ended.
  std::vector<ReplyDelta> read(Event event);

  // Whether every request has had its last event.
  [[nodiscard]] bool finished() const { return unfinished_ == 0; }
  [[nodiscard]] Usage usage() const;

 private:
  struct Reply {
    ReplyReader reader;
    int prompt_tokens;
    int cached_tokens = 0;
    std::optional<ReplyDelta> echo;  // Until it is given.
    size_t echo_scored = 1;          // How many of its tokens need no more.
  };

  void add_chat(ChatInput input);
  void set_grammar(const ReplyDemands& demands);
  void add_raw(const RawPrompt& prompt, bool echo);
  void add_choices(Request request, ReplyRules rules, const std::optional<ReplyDelta>& echo);
  [[nodiscard]] Request request_for(std::vector<int32_t> prompt) const;
  [[nodiscard]] TokenBudget budget_of(int tokens) const;
  static void read_finish(const Finish& finish, ReplyReader& reader);

  const ChatFormat* format_;
  const PromptBuilder* builder_;
  int context_tokens_;
  CompletionRequest request_;
  std::vector<Request> requests_;
  std::vector<Reply> replies_;
  Grammar grammar_;
  ConstraintEnds ends_;
  Usage timings_;
  size_t unfinished_ = 0;
  size_t scored_prompt_tokens_ = 0;
};

}  // namespace sloop
