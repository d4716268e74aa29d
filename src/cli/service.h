#pragma once

// What `serve` and `batch` share: from a model's name to an API that answers.

#include <memory>
#include <optional>
#include <string>

#include "cli/cache_flags.h"
#include "cli/opened_model.h"
#include "engine/serving.h"
#include "server/api.h"

namespace sloop::cli {

struct ServiceOptions {
  ServingOptions serving;
  std::optional<size_t> prefix_cache_mib;  // Stands for the bytes in `serving`.
  CacheFlags cache;
  std::optional<std::string> served_name;  // Empty: the model's name as it was given.
  std::string default_request_params = "{}";
};

class Service {
 public:
  // Loads the model and prints the memory plan.
  Service(const OpenOptions& open_options, const ServiceOptions& options);

  [[nodiscard]] server::Api& api() const { return *api_; }
  // How many requests run at once.
  [[nodiscard]] int active_limit() const { return active_limit_; }
  // Says on stderr how the drafts have fared, if there were any.
  void report_drafts() const;

 private:
  OpenedModel opened_;
  int active_limit_ = 0;
  const Engine* engine_ = nullptr;  // The API owns it.
  std::unique_ptr<server::Api> api_;
};

}  // namespace sloop::cli
