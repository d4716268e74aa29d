#pragma once

// What a family of policies gives the registry, and what it gets to open itself with.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "hub/resolve.h"
#include "models/config.h"
#include "tasks/policy/policy.h"
#include "weights/random_weights.h"
#include "weights/safetensors_weights.h"

namespace sloop {

struct PolicyOptions {
  std::string model;  // A folder or a hub name; with random weights, a built-in shape.
  bool random_weights = false;
  std::optional<WeightFormat> format;  // Empty: BF16.
  std::string tokenizer;               // Empty: the checkpoint's, or the one that it names.
  ContractOptions contract;
  // From a name to a local path. Empty: hub::resolve(), in silence.
  std::function<std::filesystem::path(const std::string&, hub::Parts)> fetch;
};

struct PolicySource {
  std::unique_ptr<Backend> backend;
  PolicyOptions options;         // With `fetch` set.
  std::filesystem::path folder;  // It has the small files. Empty for random weights.

  // The weights may take long to come, so first see that they will be of use.
  [[nodiscard]] std::filesystem::path fetch_weights() const;
  // Sets the parts' weights. A `Sizes` reads itself from their tensors, and by default is the
  // built-in shape.
  template <typename Sizes>
  Sizes open_weights(PolicyParts& parts) const {
    if (folder.empty()) {
      parts.weights = std::make_unique<RandomWeights>();
      return Sizes();
    }
    auto stored = std::make_unique<SafetensorsWeights>(fetch_weights());
    Sizes sizes(stored->tensors());
    parts.weights = std::move(stored);
    return sizes;
  }
  // The file or folder of --tokenizer, or else the checkpoint's own, or else `trained_with` from
  // the hub. Empty for random weights without --tokenizer.
  [[nodiscard]] std::filesystem::path find_tokenizer(const std::string& trained_with) const;
};

struct PolicyFamily {
  const char* shape = "";  // The name of its built-in shape, in lower case.
  // Whether a checkpoint's config.json is of this family.
  bool (*recognizes)(const Config& config) = nullptr;
  std::unique_ptr<Policy> (*open)(PolicySource source) = nullptr;
};

}  // namespace sloop
