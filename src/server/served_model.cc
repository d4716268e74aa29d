#include "server/served_model.h"

#include <utility>

namespace sloop::server {

ServedModel::ServedModel(const ChatFormat& format, std::unique_ptr<Engine> engine,
                         ModelCard model_card)
    : card(std::move(model_card)),
      service(format, std::move(engine), [this](const Finish& end) { metrics.observe(end); }),
      traits{.tokenizer = &format.tokenizer(),
             .vocabulary = service.engine().plan().options.usable_vocabulary,
             .sampling_defaults = format.sampling_defaults()} {}

void ServedModel::submit(Translation translation, std::shared_ptr<ReplyWriter> writer) {
  try {
    service.submit(std::move(translation.request), std::move(writer));
  } catch (const SchemaError& error) {
    const Field& field = error.tool ? translation.tools.source(*error.tool) : translation.schema;
    field.refuse(fmt::format("cannot be enforced: {}", error.what()));
  }
}

Delivery Call::delivery(bool streamed) const {
  if (streamed && !responder->can_stream()) {
    body["stream"].refuse("must be false where replies are given whole");
  }
  return {.responder = responder,
          .streamed = streamed,
          .model = model.card.name,
          .tokenizer = model.traits.tokenizer};
}

}  // namespace sloop::server
