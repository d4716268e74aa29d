#pragma once

#include "server/web_socket.h"
#include "tasks/policy/policy.h"

namespace sloop::server::openpi {

// One connection's turns, with an episode of its own.
Dialogue open_dialogue(Policy& policy);

}  // namespace sloop::server::openpi
