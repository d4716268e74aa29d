#include "server/anthropic/routes.h"

#include <utility>

#include "server/anthropic/replies.h"
#include "server/anthropic/requests.h"
#include "server/served_model.h"

namespace sloop::server::anthropic {
namespace {

Json describe(const ServedModel& model) {
  return object({{"id", model.card.name},
                 {"type", "model"},
                 {"display_name", model.card.name},
                 {"created_at", timestamp(model.loaded_at)},
                 {"max_input_tokens", model.service.context_tokens()},
                 {"max_tokens", model.service.context_tokens()}});
}

}  // namespace

void create_message(const Call& call) {
  Translation translation = read_request(call.body, call.model.traits);
  auto writer =
      make_writer(call.delivery(call.body.own["stream"].flag().value_or(false)), call.body.own);
  call.model.submit(std::move(translation), std::move(writer));
}

void count_tokens(const Call& call) {
  Translation translation = read_request(call.body, call.model.traits);
  const size_t count = call.model.service.count_tokens(std::move(translation.chat()));
  call.answer(object({{"input_tokens", count}}));
}

Response list_models(const Request& /*head*/, const ServedModel& model) {
  const Json page = object({{"data", list({describe(model)})},
                            {"has_more", false},
                            {"first_id", model.card.name},
                            {"last_id", model.card.name}});
  return {.body = page.text()};
}

Response show_model(const Request& /*head*/, const ServedModel& model) {
  return {.body = describe(model).text()};
}

}  // namespace sloop::server::anthropic
