#include "tasks/policy/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "tasks/policy/family_flags.h"
#include "tasks/policy/groot/policy.h"
#include "tasks/policy/pi05/policy.h"
#include "tasks/policy/pi0_fast/policy.h"
#include "tasks/policy/qwen_drive/policy.h"
#include "tasks/policy/smolvla/policy.h"
#include "tasks/policy/sources.h"
#include "tasks/policy/wall_oss/policy.h"

namespace sloop {
namespace {

// The first that recognises a checkpoint opens it.
constexpr std::array kPolicyFamilies = {
    PolicyFamily{"pi0.5", is_pi05, open_pi05},
    PolicyFamily{"pi0-fast", is_pi0_fast, open_pi0_fast},
    PolicyFamily{"smolvla", is_smolvla, open_smolvla},
    PolicyFamily{"gr00t-n1.7", is_groot, open_groot},
    PolicyFamily{"wall-oss-0.5", is_wall_oss, open_wall_oss},
    PolicyFamily{"qwen-drive-1.0", is_qwen_drive, open_qwen_drive},
};

const PolicyFamily* family_of_config(const Config& config) {
  const auto found = std::ranges::find_if(
      kPolicyFamilies, [&](const PolicyFamily& family) { return family.recognizes(config); });
  return found == kPolicyFamilies.end() ? nullptr : &*found;
}

const PolicyFamily* family_of_shape(const std::string& name) {
  const auto found = std::ranges::find_if(kPolicyFamilies, [&](const PolicyFamily& family) {
    return family.shape == lower_case(name);
  });
  std::error_code unreadable;
  return found == kPolicyFamilies.end() || std::filesystem::exists(name, unreadable) ? nullptr
                                                                                     : &*found;
}

std::filesystem::path fetch_in_silence(const std::string& name, hub::Parts parts) {
  return hub::resolve(name, parts, hub::Settings::from_environment(), {});
}

std::unique_ptr<Policy> open_family(const PolicyFamily& family, PolicySource source) {
  check_family_flags(family.shape, source.options.contract);
  return family.open(std::move(source));
}

}  // namespace

bool is_policy(const ModelFiles& files) {
  if (!files.has(kPolicyConfigFile)) {
    return files.has("assets") && (files.has("model.safetensors") || files.has("params"));
  }
  const Config config(files.read(kPolicyConfigFile), files.origin(kPolicyConfigFile));
  return is_lerobot(config) || (!config.empty() && family_of_config(config) != nullptr);
}

std::vector<std::string> policy_shapes() {
  std::vector<std::string> shapes(kPolicyFamilies.size());
  std::ranges::transform(kPolicyFamilies, shapes.begin(), &PolicyFamily::shape);
  return shapes;
}

bool is_policy_shape(const std::string& name) {
  return family_of_shape(name) != nullptr;
}

std::unique_ptr<Policy> open_policy(std::unique_ptr<Backend> backend, PolicyOptions options) {
  // A policy runs one observation at a time, so no result has a batch to depend on.
  backend->waive_batch_invariance();
  if (!options.fetch) {
    options.fetch = fetch_in_silence;
  }
  if (const PolicyFamily* family = family_of_shape(options.model)) {
    if (!options.random_weights) {
      fail("{} is a built-in shape, which has no weights: add --random-weights", options.model);
    }
    return open_family(*family, {std::move(backend), std::move(options), {}});
  }
  std::filesystem::path folder = options.fetch(options.model, {.text = true});
  const Config config = read_policy_config(folder);
  const PolicyFamily* family = family_of_config(config);
  if (family == nullptr) {
    config.refuse(
        config.has("model_type") ? "model_type" : "type",
        fmt::format("the policies that are implemented are {}", fmt::join(policy_shapes(), ", ")));
  }
  if (options.random_weights) {
    fail("a policy takes its sizes from its weights; for --random-weights, name the shape {}",
         family->shape);
  }
  return open_family(*family, {std::move(backend), std::move(options), std::move(folder)});
}

}  // namespace sloop
