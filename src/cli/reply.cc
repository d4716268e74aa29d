#include "cli/reply.h"

#include <fmt/core.h>

#include "chat/output_parser.h"
#include "cli/console.h"
#include "cli/interrupt.h"

namespace sloop::cli {
namespace {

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

std::string summary(const GenerationRequest& request, const GenerationResult& result) {
  const int new_tokens = static_cast<int>(request.prompt.size()) - result.reused_tokens;
  return fmt::format(
      "[prompt: {} tokens{}{}; reply: {} tokens{}{}{}]", request.prompt.size(),
      result.reused_tokens > 0 ? fmt::format(" ({} cached)", result.reused_tokens) : "",
      rate(new_tokens, result.prompt_seconds), result.tokens.size(),
      rate(result.decode_steps, result.decode_seconds),
      request.sampling.temperature > 0 ? fmt::format("; seed {}", request.sampling.seed) : "",
      why_it_ended(result.finish));
}

}  // namespace

Reply stream_reply(Generator& generator, const ChatFormat& format, const Prompt& prompt,
                   const ReplySettings& settings) {
  const DeferredInterrupt interrupt;
  ProgressBar bar;
  OutputParser parser(format.tokenizer(), prompt.inside_reasoning);
  Reply reply;

  GenerationRequest request{.prompt = prompt.tokens,
                            .sampling = settings.sampling,
                            .stop_tokens = format.stop_tokens(),
                            .max_tokens = settings.max_tokens};
  request.on_prompt_progress = [&](int done, int total) {
    if (done > 0) {
      bar.show("reading the prompt", static_cast<double>(done) / total);
    }
    return !interrupt.requested();
  };
  request.on_token = [&](int32_t token) {
    bar.erase();
    print(parser.push(token), reply);
    return !interrupt.requested();
  };
  const GenerationResult result = generator.generate(request);

  bar.erase();
  print(parser.finish(), reply);
  end_line(reply);
  write_notice(summary(request, result));
  reply.interrupted = result.finish == FinishReason::cancelled;
  return reply;
}

}  // namespace sloop::cli
