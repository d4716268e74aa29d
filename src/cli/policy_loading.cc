#include "cli/policy_loading.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/console.h"
#include "cli/task_loading.h"
#include "engine/stopwatch.h"
#include "server/openpi/dialogue.h"

namespace sloop::cli {
namespace {

PromptWriter open_prompt_writer(const OpenOptions& options, const std::filesystem::path& folder,
                                const Contract& contract) {
  if (!options.tokenizer.empty()) {
    return PromptWriter(fetch_parts(options.tokenizer, {.text = true}));
  }
  if (PromptWriter::is_in(folder)) {
    return PromptWriter(folder);
  }
  try {
    return PromptWriter(fetch_parts(contract.tokenizer, {.text = true}));
  } catch (const Error& error) {
    fail("the checkpoint has no tokenizer, so name PaliGemma's with --tokenizer: {}", error.what());
  }
}

std::unique_ptr<Policy> open_trained(const OpenOptions& options, const ContractOptions& stated) {
  if (options.random_weights) {
    fail("a policy takes its sizes from its weights; for --random-weights, name the shape {}",
         kPolicyShape);
  }
  // The weights may take long to come, so first see that they will be of use.
  const std::filesystem::path folder = fetch_parts(options.model, {.text = true});
  Contract contract = resolve_contract(folder, stated);
  PromptWriter prompts = open_prompt_writer(options, folder, contract);
  Pi05Weights weights = Pi05Weights::open(fetch_parts(options.model, {.weights = true}));
  return std::make_unique<Policy>(open_backend(options), std::move(weights), options.format,
                                  std::move(contract), std::move(prompts));
}

std::unique_ptr<Policy> open_random(const OpenOptions& options, const ContractOptions& stated) {
  if (!options.random_weights) {
    fail("{} is a built-in shape, which has no weights: add --random-weights", options.model);
  }
  Contract contract = made_up_contract(stated);
  Pi05Weights weights = Pi05Weights::random();
  PromptWriter prompts = options.tokenizer.empty()
                             ? PromptWriter::plain_bytes(weights.shape.vocabulary)
                             : PromptWriter(fetch_parts(options.tokenizer, {.text = true}));
  return std::make_unique<Policy>(open_backend(options), std::move(weights), options.format,
                                  std::move(contract), std::move(prompts));
}

}  // namespace

std::unique_ptr<Policy> start_policy(const OpenOptions& options, const ContractOptions& stated) {
  std::unique_ptr<Policy> policy =
      is_policy_shape(options.model) ? open_random(options, stated) : open_trained(options, stated);
  check_task_memory(options.backend, policy->runner().bytes());
  const Stopwatch stopwatch;
  ProgressBar bar;
  policy->load(loading_progress(bar));
  bar.erase();
  write_notice(fmt::format("loaded {} on the {} in {:.1f} s; it takes {}", options.model,
                           policy->on_gpu() ? "GPU" : "CPU", stopwatch.seconds(),
                           readable_bytes(static_cast<double>(policy->runner().bytes()))));
  write_notice("statistics: " + policy->contract().statistics_origin);
  write_notice("contract: " + server::openpi::describe(*policy).dump(
                                  -1, ' ', false, nlohmann::json::error_handler_t::replace));
  return policy;
}

void refuse_policy_flags(const ContractOptions& stated) {
  if (stated != ContractOptions()) {
    fail("--preset, --image-keys and the other flags for robots need a policy as the one model");
  }
}

}  // namespace sloop::cli
