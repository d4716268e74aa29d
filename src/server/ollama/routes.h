#pragma once

// Ollama's routes for running and listing models.

#include "server/routes.h"

namespace sloop::server::ollama {

void chat(const Call& call);
void generate(const Call& call);
void show_model(const Call& call);
Response list_models(const Request& head, const ServedModel& model);
Response list_loaded_models(const Request& head, const ServedModel& model);
Response report_version(const Request& head, const ServedModel& model);

}  // namespace sloop::server::ollama
