#pragma once

#include <memory>

#include "server/catalog.h"

namespace sloop::server::speech {

// Of one recording. It bounds the work that a small, well-compressed file can ask for.
inline constexpr double kMostRecordingSeconds = 4 * 3600;

void transcribe(const Request& request, const Catalog& models,
                const std::shared_ptr<Responder>& responder);
void translate(const Request& request, const Catalog& models,
               const std::shared_ptr<Responder>& responder);

// Chat Completions for a speech model: the reply is what the last message's recording says.
void complete_chat(const CatalogCall& call);

}  // namespace sloop::server::speech
