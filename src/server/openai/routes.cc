#include "server/openai/routes.h"

#include <utility>

#include "server/catalog.h"
#include "server/openai/replies.h"
#include "server/openai/requests.h"
#include "server/served_model.h"

namespace sloop::server::openai {
namespace {

void complete(const Call& call, Translation translation) {
  const Streaming streaming = read_streaming(call.body);
  auto writer = make_writer(call.delivery(streaming.wanted), translation.request, streaming);
  call.model.submit(std::move(translation), std::move(writer));
}

Json describe(const ListedModel& model, const Catalog& models) {
  return object({{"id", model.card.name},
                 {"object", "model"},
                 {"created", models.loaded_at()},
                 {"owned_by", "sloop"},
                 {"max_model_len", model.context_tokens},
                 {"task", words_for(model.task).verb}});
}

}  // namespace

void complete_chat(const Call& call) {
  complete(call, read_chat_request(call.body, call.model.traits));
}

void complete_text(const Call& call) {
  complete(call, read_text_request(call.body, call.model.traits));
}

Response list_models(const Request& /*head*/, const Catalog& models) {
  Json data = list();
  for (const ListedModel& model : models.models()) {
    data.push(describe(model, models));
  }
  return {.body = object({{"object", "list"}, {"data", data}}).text()};
}

Response show_model(const Request& head, const Catalog& models) {
  return {.body = describe(models.describe(model_in_path(head.path)), models).text()};
}

}  // namespace sloop::server::openai
