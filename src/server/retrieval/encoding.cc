#include "server/retrieval/encoding.h"

#include <memory>
#include <stop_token>
#include <utility>

#include "server/api_error.h"

namespace sloop::server::retrieval {
namespace {

EncoderInputs prepare_inputs(const Encoding& encoding) {
  try {
    return encoding.prepare();
  } catch (const BadItem& fault) {
    const std::string& name = encoding.items[fault.index].name();
    throw ApiError(400, fmt::format("{} {}", name, fault.what()), name,
                   fault.too_long ? "context_length_exceeded" : "");
  }
}

}  // namespace

void encode(const CatalogCall& call, EncoderModel& model, const Encoding& encoding) {
  const auto inputs = std::make_shared<const EncoderInputs>(prepare_inputs(encoding));
  const std::stop_source stop;
  call.responder->on_abandoned([stop] { std::stop_source(stop).request_stop(); });
  model.submit(inputs, stop.get_token(),
               [inputs, later = call.later, responder = call.responder, answer = encoding.answer](
                   std::vector<float> vectors, const std::exception_ptr& error) {
                 later([inputs, responder, answer, error, values = std::move(vectors)] {
                   if (error) {
                     std::rethrow_exception(error);
                   }
                   responder->send({.body = answer(*inputs, values).text()});
                 });
               });
}

Json token_usage(const EncoderInputs& inputs) {
  return object({{"prompt_tokens", inputs.tokens()}, {"total_tokens", inputs.tokens()}});
}

Json probability(double value) {
  return Json::verbatim(fmt::format("{}", value));
}

}  // namespace sloop::server::retrieval
