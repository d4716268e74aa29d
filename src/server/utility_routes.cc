#include "server/utility_routes.h"

#include <fmt/format.h>

#include <utility>

#include "server/catalog.h"
#include "server/openai/requests.h"
#include "server/page/page.h"
#include "server/served_model.h"
#include "text/tokenizer/stream_decoder.h"

namespace sloop::server {
namespace {

std::string_view name_of(Health health) {
  switch (health) {
    case Health::ready:
      return "ok";
    case Health::draining:
      return "draining";
    case Health::stuck:
      return "stuck";
    case Health::failed:
      return "failed";
  }
  return {};
}

}  // namespace

Response show_page(const Request& head, const Catalog& /*models*/) {
  return page_file(head.path).value_or(
      Response{.status = 404, .content_type = "text/plain", .body = "The page has no such file\n"});
}

Response report_health(const Request& /*head*/, const Catalog& models) {
  const Health health = models.health();
  return {.status = health == Health::ready ? 200 : 503,
          .body = object({{"status", name_of(health)}}).text()};
}

Response report_metrics(const Request& /*head*/, const Catalog& models) {
  const ServedModel* chat = models.chat();
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = (chat != nullptr ? chat->metrics.report(chat->service.engine()) : "") +
                  report_task_models(models)};
}

// vLLM's clients send "prompt" or "messages", and llama.cpp's send "content".
void tokenize(const Call& call) {
  const Body& body = call.body;
  const ChatService& service = call.model.service;
  const Field text = body.any_of({"prompt", "content"});
  const Field add_special = body.any_of({"add_special_tokens", "add_special"});
  std::vector<int32_t> tokens;
  if (body["messages"]) {
    Translation translation = openai::read_chat_request(body, call.model.traits);
    tokens = service.prompt_builder().build(std::move(translation.chat())).tokens;
  } else if (add_special.flag().value_or(!body["content"])) {
    tokens = service.format().encode_completion(text.required_text()).tokens;
  } else {
    tokens = service.format().tokenizer().encode(text.required_text());
  }
  call.answer(object({{"count", tokens.size()},
                      {"max_model_len", service.context_tokens()},
                      {"tokens", Json::verbatim(fmt::format("[{}]", fmt::join(tokens, ",")))}}));
}

void detokenize(const Call& call) {
  const Tokenizer& tokenizer = *call.model.traits.tokenizer;
  const Json text = decode(tokenizer, call.body["tokens"].required().tokens(tokenizer.size()));
  call.answer(object({{"prompt", text}, {"content", text}}));
}

}  // namespace sloop::server
