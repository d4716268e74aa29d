#include "cli/reply.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "chat/output_parser.h"
#include "cli/console.h"
#include "cli/interrupt.h"

namespace sloop::cli {
namespace {

// How often Ctrl-C is looked for while nothing comes.
constexpr std::chrono::milliseconds kPatience{20};

// The length of the prompt up to its last stop token. The next prompt may part from it soon after,
// since a template drops the reasoning tags of earlier replies.
int last_turn_end(const ChatFormat& format, const std::vector<int32_t>& prompt) {
  const std::vector<int32_t>& stops = format.stop_tokens();
  const auto last = std::find_first_of(prompt.rbegin(), prompt.rend(), stops.begin(), stops.end());
  return static_cast<int>(prompt.rend() - last);
}

void print(const OutputDelta& delta, Reply& reply) {
  write_aside(delta.reasoning);
  reply.reasoning += delta.reasoning;
  if (!delta.answer.empty() && reply.answer.empty() && !reply.reasoning.empty()) {
    write_aside("\n\n");
  }
  write_result(delta.answer);
  reply.answer += delta.answer;
}

void end_line(const Reply& reply) {
  if (!reply.answer.empty()) {
    write_result(reply.answer.ends_with('\n') ? "" : "\n");
  } else if (!reply.reasoning.empty()) {
    write_aside("\n");
  }
}

const char* why_it_ended(FinishReason reason) {
  switch (reason) {
    case FinishReason::stop_token:
    case FinishReason::failed:
      return "";
    case FinishReason::max_tokens:
      return "; stopped at --max-tokens";
    case FinishReason::context_full:
      return "; stopped because the context is full";
    case FinishReason::cancelled:
      return "; interrupted";
  }
  return "";
}

std::string rate(int tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f} tok/s", tokens / seconds) : "";
}

std::string summary(const Request& request, int cached_tokens, const Finish& finish) {
  const int new_tokens = static_cast<int>(request.prompt.size()) - cached_tokens;
  // The prompt gives the first token, and a stop token takes a step like any other.
  const int steps = finish.generated_tokens - (finish.reason == FinishReason::stop_token ? 0 : 1);
  return fmt::format(
      "[prompt: {} tokens{}{}; reply: {} tokens{}{}{}{}]", request.prompt.size(),
      cached_tokens > 0 ? fmt::format(" ({} cached)", cached_tokens) : "",
      rate(new_tokens, finish.first_token_seconds), finish.generated_tokens,
      rate(steps, finish.total_seconds - finish.first_token_seconds),
      finish.drafts.rounds > 0 ? "; " + finish.drafts.describe() : "",
      request.sampling.temperature > 0 ? fmt::format("; seed {}", request.sampling.seed) : "",
      why_it_ended(finish.reason));
}

}  // namespace

Reply stream_reply(Engine& engine, const ChatFormat& format, const Prompt& prompt,
                   const ReplySettings& settings) {
  const DeferredInterrupt interrupt;
  ProgressBar bar;
  OutputParser parser(format.tokenizer(), prompt.inside_reasoning);
  Reply reply;

  const Request request{
      .prompt = prompt.tokens,
      .turn_ends = {last_turn_end(format, prompt.tokens)},
      .sampling = settings.sampling,
      .stop_tokens = format.stop_tokens(),
      .max_tokens = settings.max_tokens > 0 ? std::optional(settings.max_tokens) : std::nullopt};
  const auto inbox = std::make_shared<Inbox>();
  const RequestId id = engine.submit({request}, inbox).front();
  const auto is_interrupted = [&] {
    if (!reply.interrupted && interrupt.requested()) {
      reply.interrupted = true;
      engine.cancel(id);
    }
    return reply.interrupted;
  };

  Event last;
  while (!last.finish) {
    is_interrupted();
    for (Event& event : inbox->wait(kPatience)) {
      if (event.prompt_done < std::ssize(request.prompt)) {
        bar.show("reading the prompt", static_cast<double>(event.prompt_done) /
                                           static_cast<double>(request.prompt.size()));
      }
      for (const int32_t token : event.tokens) {
        if (!is_interrupted()) {
          bar.erase();
          print(parser.push(token), reply);
        }
      }
      last = std::move(event);
    }
  }

  bar.erase();
  print(parser.finish(), reply);
  end_line(reply);
  Finish& finish = *last.finish;
  if (finish.reason == FinishReason::failed) {
    fail("{}", finish.error);
  }
  if (reply.interrupted) {
    finish.reason = FinishReason::cancelled;
  }
  write_notice(summary(request, last.cached_tokens, finish));
  return reply;
}

}  // namespace sloop::cli
