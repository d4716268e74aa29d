#pragma once

// Anthropic's Messages and Models.

#include "server/routes.h"

namespace sloop::server::anthropic {

void create_message(const Call& call);
void count_tokens(const Call& call);
Response list_models(const Request& head, const ServedModel& model);
Response show_model(const Request& head, const ServedModel& model);

}  // namespace sloop::server::anthropic
