#pragma once

#include <nlohmann/json_fwd.hpp>

#include "server/web_socket.h"
#include "tasks/policy/policy.h"

namespace sloop::server::openpi {

// The resolved contract, as the first message states it.
nlohmann::ordered_json describe(const Policy& policy);

// One connection's turns, with an episode of its own.
Dialogue open_dialogue(Policy& policy);

}  // namespace sloop::server::openpi
