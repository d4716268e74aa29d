#pragma once

// The bodies of /api/chat and /api/generate as neutral requests.

#include <optional>

#include "server/request_fields.h"

namespace sloop::server::ollama {

enum class Endpoint : bool { chat, generate };

// Such a request only asks for the model to be loaded or unloaded.
bool is_empty(Endpoint endpoint, const Field& body);

Translation read_request(Endpoint endpoint, const Body& body, const ModelTraits& model);

// In seconds, from a number or a duration such as "1h30m". A negative one is for ever.
std::optional<double> read_keep_alive(const Field& field);

}  // namespace sloop::server::ollama
