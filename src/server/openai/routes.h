#pragma once

// OpenAI's Chat Completions, Completions and Models.

#include "server/routes.h"

namespace sloop::server::openai {

void complete_chat(const Call& call);
void complete_text(const Call& call);
Response list_models(const Request& head, const Catalog& models);
Response show_model(const Request& head, const Catalog& models);

}  // namespace sloop::server::openai
