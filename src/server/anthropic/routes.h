#pragma once

// Anthropic's Messages and Models.

#include "server/routes.h"

namespace sloop::server::anthropic {

void create_message(const Call& call);
void count_tokens(const Call& call);
Response list_models(const Request& head, const Catalog& models);
Response show_model(const Request& head, const Catalog& models);

}  // namespace sloop::server::anthropic
