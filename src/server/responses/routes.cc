#include "server/responses/routes.h"

#include <utility>

#include "server/responses/replies.h"
#include "server/responses/requests.h"
#include "server/served_model.h"

namespace sloop::server::responses {

void create(const Call& call) {
  Translation translation = read_request(call.body, call.model.traits);
  const bool streamed = call.body.own["stream"].flag().value_or(false);
  const auto writer = make_writer(call.delivery(streamed), call.body.own, translation);
  try {
    call.model.submit(std::move(translation), writer);
  } catch (const PromptTooLong& error) {
    if (!streamed) {
      throw;
    }
    // Codex looks for this error only in a stream, and compacts its history on it.
    writer->refuse_in_stream(as_api_error(error));
  }
}

void count_tokens(const Call& call) {
  Translation translation = read_request(call.body, call.model.traits);
  const size_t count = call.model.service.count_tokens(std::move(translation.chat()));
  call.answer(object({{"object", "response.input_tokens"}, {"input_tokens", count}}));
}

}  // namespace sloop::server::responses
