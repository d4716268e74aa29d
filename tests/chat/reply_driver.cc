#include "tests/chat/reply_driver.h"

#include <algorithm>
#include <limits>
#include <random>

#include "chat/messages_json.h"
#include "text/jinja/access.h"
#include "text/jinja/printing.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::get_attribute;
using jinja::List;
using jinja::String;
using jinja::Value;
using Tokens = std::vector<int32_t>;

template <typename Read>
auto read_each(const Value& list, const Read& read) {
  std::vector<decltype(read(list))> items;
  if (list.is<List>()) {
    std::ranges::transform(list.get_if<List>()->items, std::back_inserter(items), read);
  }
  return items;
}

std::vector<std::string> texts_of(const Value& list) {
  return read_each(list, [](const Value& text) { return std::string(text.string().view()); });
}

Tokens tokens_of(const Value& list) {
  return read_each(list, [](const Value& token) { return static_cast<int32_t>(token.integer()); });
}

CompletionRequest read_request(const Value& request) {
  const auto has = [&](std::string_view name) { return get_attribute(request, name).truthy(); };
  ChatInput input = {.conversation = read_conversation(request)};
  input.conversation.continue_reply = has("continued");
  input.conversation.messages.back().is_error = has("failed");
  input.tool_choice = {has("required") ? ToolChoice::Mode::required
                       : has("none")   ? ToolChoice::Mode::none
                                       : ToolChoice::Mode::automatic,
                       texts_of(get_attribute(request, "allowed")), !has("single")};
  if (const Value schema = get_attribute(request, "schema"); !schema.is_nothing()) {
    input.output = {OutputFormat::Kind::json_schema, std::string(jinja::to_json(schema).view())};
  }
  return {.input = std::move(input),
          .stop_strings = texts_of(get_attribute(request, "stop")),
          .logprobs = 0};
}

// Stands in for the engine, which takes only what the mask allows.
class Walk {
 public:
  Walk(const Request& request, int vocabulary)
      : request_(&request), mask_((vocabulary + 31) / 32) {}

  // All of the tokens, or none.
  bool take(const Tokens& tokens) {
    const size_t before = taken.size();
    for (const int32_t token : tokens) {
      if (!is_allowed(token)) {
        request_->constraint->rewind(static_cast<int>(taken.size() - before));
        taken.resize(before);
        return false;
      }
      has_ended = std::ranges::count(request_->stop_tokens, token) > 0;
      if (!has_ended && !request_->constraint->accept(token)) {
        fail("the mask allowed token {}, and it was refused", token);
      }
      taken.push_back(token);
    }
    return true;
  }

  // The phrases bring strings and lists to an end.
  void wander(uint32_t seed, const std::vector<Tokens>& phrases) {
    constexpr size_t kMaxTokens = 1500;
    std::mt19937 random(seed);
    while (!has_ended && taken.size() < kMaxTokens) {
      if (random() % 8 != 0) {
        take(phrases[random() % phrases.size()]);
        continue;
      }
      request_->constraint->fill_mask(mask_);
      Tokens allowed;
      for (int32_t token = 0; token < std::ssize(mask_) * 32; ++token) {
        if (is_set(token)) {
          allowed.push_back(token);
        }
      }
      if (allowed.empty()) {
        fail("no token is allowed");
      }
      take({allowed[random() % allowed.size()]});
    }
  }

  Tokens taken;
  bool has_ended = false;

 private:
  [[nodiscard]] bool is_set(int32_t token) const {
    return (mask_[token / 32] >> token % 32 & 1) != 0;
  }
  bool is_allowed(int32_t token) {
    return !request_->constraint->fill_mask(mask_) || is_set(token);
  }

  const Request* request_;
  std::vector<uint32_t> mask_;
};

Value describe(const ReplyDelta& delta) {
  List calls;
  for (const CallDelta& call : delta.calls) {
    calls.items.emplace_back(List{
        {call.index, String(call.id), String(call.name), String(call.arguments), call.complete}});
  }
  List scored;
  for (const ScoredToken& token : delta.tokens) {
    for (const char byte : token.bytes) {
      scored.items.emplace_back(static_cast<uint8_t>(byte));
    }
  }
  return List{{String(delta.reasoning), String(delta.text), std::move(calls), std::move(scored),
               delta.ending ? Value(static_cast<int>(*delta.ending)) : jinja::None(),
               String(delta.stop_string)}};
}

}  // namespace

Dict ReplyDriver::run(const Value& request) {
  CompletionJob job(*format_, builder_, std::numeric_limits<int>::max(), read_request(request));
  const Request& asked = job.requests().front();
  Tokens tokens = tokens_of(get_attribute(request, "ids"));
  Dict result;
  if (!job.grammar().empty()) {
    job.constrain(*compiler_.compile(job.grammar()));
    Walk walk(asked, format_->tokenizer().size());
    result.set("fits", walk.take(tokens));
    if (const Value seed = get_attribute(request, "seed"); seed.is_integer()) {
      walk.wander(seed.integer(), read_each(get_attribute(request, "phrases"), tokens_of));
      tokens = walk.taken;
    }
  }

  List deltas;
  const auto read = [&](Event event) {
    std::ranges::transform(job.read(std::move(event)), std::back_inserter(deltas.items), describe);
  };
  const auto step = get_attribute(request, "step").integer();
  for (auto next = tokens.begin(); next != tokens.end();) {
    const int64_t count = std::min(step, tokens.end() - next);
    read({.tokens = {next, next + count}, .logprobs = std::vector<TokenLogprobs>(count)});
    next += count;
  }
  read({.finish = {{.reason = FinishReason::max_tokens}}});
  result.set("prompt", List{{asked.prompt.begin(), asked.prompt.end()}});
  result.set("ids", List{{tokens.begin(), tokens.end()}});
  result.set("deltas", std::move(deltas));
  return result;
}

}  // namespace sloop
