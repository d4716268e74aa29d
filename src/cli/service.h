#pragma once

// What `serve` and `batch` share: from a model's name to an API that answers.

#include <memory>
#include <optional>
#include <string>

#include "cli/opened_model.h"
#include "server/api.h"

namespace sloop::cli {

// The engine's own flags are in OpenOptions.
struct ServiceOptions {
  std::optional<std::string> served_name;  // Empty: the model's name as it was given.
  std::string default_request_params = "{}";
};

class Service {
 public:
  // Loads the model and prints the memory plan.
  Service(const OpenOptions& open_options, const ServiceOptions& options);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  [[nodiscard]] server::Api& api() const;
  // How many requests run at once. A few times as many may wait before one gets a 429.
  [[nodiscard]] int active_limit() const;

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace sloop::cli
