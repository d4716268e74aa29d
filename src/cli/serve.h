#pragma once

// The parts of `sloop serve`.

#include "cli/commands.h"
#include "server/access.h"
#include "server/http_server.h"

namespace sloop::cli {

// Loads a robot policy, and speaks OpenPI's protocol until a signal comes.
void serve_policy(const OpenOptions& open_options, const ServeOptions& options,
                  server::HttpServer& http, const server::AccessRules& rules);

// Prints the address, with a warning if anyone may use it.
void announce(const server::HttpServer& http, const server::AccessRules& rules);

}  // namespace sloop::cli
