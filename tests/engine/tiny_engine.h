#pragma once

#include <string>

#include "engine/runner.h"
#include "tests/base/support.h"
#include "tests/engine/outcome.h"

namespace sloop::test {

inline Model random_model(Backend& backend, const std::string& config,
                          WeightFormat format = WeightFormat::q4) {
  const TemporaryFolder folder;
  return Model(
      backend,
      {.source = folder.write("config.json", config), .random_weights = true, .format = format});
}

// A small model with random weights, loaded.
struct TinyEngine {
  TinyEngine(Backend& backend, const std::string& config, const EngineOptions& options,
             WeightFormat format = WeightFormat::q4)
      : model(random_model(backend, config, format)), runner(model, plan_memory(model, options)) {}

  Model model;
  Runner runner;
};

}  // namespace sloop::test
