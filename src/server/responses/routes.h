#pragma once

// OpenAI's Responses. Nothing is stored, so each request brings its whole conversation.

#include "server/routes.h"

namespace sloop::server::responses {

void create(const Call& call);
void count_tokens(const Call& call);

}  // namespace sloop::server::responses
