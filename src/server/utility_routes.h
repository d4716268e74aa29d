#pragma once

// The routes that belong to no protocol.

#include "server/routes.h"

namespace sloop::server {

Response show_page(const Request& head, const Catalog& models);
Response report_health(const Request& head, const Catalog& models);
Response report_metrics(const Request& head, const Catalog& models);

void tokenize(const Call& call);
void detokenize(const Call& call);

}  // namespace sloop::server
