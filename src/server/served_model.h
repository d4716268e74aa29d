#pragma once

#include <atomic>
#include <ctime>
#include <memory>

#include "chat/chat_service.h"
#include "server/exchange.h"
#include "server/metrics.h"
#include "server/model_card.h"
#include "server/reply_writer.h"
#include "server/request_fields.h"

namespace sloop::server {

// One model and all that runs it. Any thread may use it.
struct ServedModel {
  // The format must outlive it.
  ServedModel(const ChatFormat& format, std::unique_ptr<Engine> engine, ModelCard model_card);

  // Throws what ChatService::submit() does, except that a schema's fault names its field.
  void submit(Translation translation, std::shared_ptr<ReplyWriter> writer);

  const ModelCard card;
  // How long a client has last asked it to stay, in Unix time; 0 for ever. It stays regardless.
  std::atomic<std::time_t> wanted_until = 0;
  Metrics metrics;
  ChatService service;
  const ModelTraits traits;
};

// A request with a JSON body, on its way through an adapter.
struct Call {
  Body body;
  ServedModel& model;
  std::shared_ptr<Responder> responder;

  void answer(const Json& json) const { responder->send({.body = json.text()}); }
  // Refuses a stream where there can be none.
  [[nodiscard]] Delivery delivery(bool streamed) const;
};

}  // namespace sloop::server
