#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "base/work_queue.h"
#include "chat/chat_format.h"
#include "chat/completion.h"
#include "chat/grammar/grammar_compiler.h"
#include "chat/prompt_builder.h"
#include "engine/engine.h"

namespace sloop {

// The Engine in terms of text. Tokens become text on threads of its own, so the engine never
// waits for that. Every call is safe from any thread.
class ChatService {
 public:
  // The format must outlive the service. `observe` sees the end of each of the engine's requests.
  ChatService(const ChatFormat& format, std::unique_ptr<Engine> engine,
              std::function<void(const Finish&)> observe);
  ChatService(const ChatService&) = delete;
  ChatService& operator=(const ChatService&) = delete;
  // Drops what is unanswered, and tells no listener.
  ~ChatService();

  [[nodiscard]] const ChatFormat& format() const { return *format_; }
  [[nodiscard]] const PromptBuilder& prompt_builder() const { return builder_; }
  [[nodiscard]] Engine& engine() const { return *engine_; }
  [[nodiscard]] int context_tokens() const { return engine_->plan().options.context_tokens; }
  [[nodiscard]] Abilities abilities() const { return builder_.abilities(); }

  // The prompt_tokens that submit() would report, even where they overflow the context.
  [[nodiscard]] size_t count_tokens(ChatInput input) const {
    return builder_.build(std::move(input)).tokens.size();
  }

  // Renders and tokenises on the caller's thread, which takes long for a long prompt. If it throws
  // (PromptTooLong, SchemaError, a Refusal or another Error), the listener is never called.
  // A grammar that is not cached compiles afterwards, on another thread.
  void submit(CompletionRequest request, std::shared_ptr<ReplyListener> listener);
  void cancel_all();

 private:
  struct Running;

  void compile_and_start(const std::shared_ptr<Running>& running);
  void start(Running& running);
  void retire(Running& running);
  void schedule(const std::shared_ptr<Running>& running);
  void deliver(const std::shared_ptr<Running>& running);
  void deliver(Running& running, Event event);
  void cancel(Running& running);

  const ChatFormat* format_;
  PromptBuilder builder_;
  GrammarCompiler compiler_;
  std::atomic<int> waiting_grammars_ = 0;
  std::function<void(const Finish&)> observe_;
  std::mutex mutex_;
  std::set<std::shared_ptr<Running>> running_;
  WorkQueue compiling_;
  WorkQueue delivery_;
  std::unique_ptr<Engine> engine_;  // Last, since its thread uses the rest until it goes.
};

}  // namespace sloop
