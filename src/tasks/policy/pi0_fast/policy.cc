#include "tasks/policy/pi0_fast/policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "base/stopwatch.h"
#include "base/text_file.h"
#include "models/pi0_fast/runner.h"
#include "tasks/policy/frames.h"
#include "tasks/policy/pi05/task_text.h"
#include "tasks/policy/pi0_fast/action_tokenizer.h"
#include "tasks/policy/sources.h"

namespace sloop {
namespace {

// How the network writes its actions: "Action: ", the action tokens, and "|".
struct ActionText {
  std::string tokenizer = "lerobot/fast-action-tokenizer";
  // Action token 0 is the last of the vocabulary before so many, and the others count down.
  int skipped_tokens = 128;
  int most_tokens = 256;
  bool needs_opening = true;
};

// The prefix ends in a second BOS, which is added after the text is cut.
FlowSettings with_room_for_bos(FlowSettings settings) {
  ++settings.most_tokens;
  return settings;
}

class Pi0FastPolicy final : public Policy {
 public:
  Pi0FastPolicy(PolicyParts parts, PaliGemmaShape shape, std::optional<WeightFormat> format,
                TextEncoding text, ActionTokenizer actions, ActionText style)
      : Policy(std::move(parts)),
        text_(std::move(text)),
        actions_(std::move(actions)),
        style_(std::move(style)),
        bos_(text_.token("<bos>")),
        closing_(has_random_weights() ? -1 : text_.token("|")),
        opening_(text_.encode("Action: ")),
        runner_(backend(), weights(), std::move(shape), format, with_room_for_bos(contract().flow),
                style_.most_tokens) {
    text_.check_vocabulary(runner_.shape().vocabulary);
    const int side = runner_.shape().vision.image_side();
    set_info({.family = "pi0_fast",
              .format = runner_.info().format,
              .bytes = runner_.bytes(),
              .frame_size = {side, side},
              .chunk_rows = contract().flow.horizon,
              .chunk_columns = contract().actions.width(),
              .takes_noise = false});
  }

  [[nodiscard]] nlohmann::ordered_json metadata() const override {
    nlohmann::ordered_json stated = Policy::metadata();
    stated["max_action_tokens"] = style_.most_tokens;
    return stated;
  }

  void load(const LoadProgress& progress) override { runner_.load(progress); }

  [[nodiscard]] std::vector<Frame> read_frames(const Observation& observation) const override {
    return read_square_frames(observation, contract(), info().frame_size.width);
  }

  [[nodiscard]] PolicyPrompt write_prompt(const Observation& observation,
                                          const NetworkInput& input) const override {
    std::vector<int32_t> tokens =
        text_.encode(task_and_state(read_task(observation, contract()), input.state, contract()));
    tokens.insert(tokens.begin(), bos_);
    PolicyPrompt prompt = cut_prompt(std::move(tokens), contract().flow.most_tokens);
    prompt.tokens.push_back(bos_);
    return prompt;
  }

 private:
  NetworkOutput run_network(const NetworkInput& input) override {
    if (input.tokens.empty()) {
      fail("pi0-FAST needs at least one token to go on from");
    }
    const Stopwatch stopwatch;
    runner_.begin(input);
    NetworkOutput output{.prefix_seconds = stopwatch.seconds()};
    // A trained network always opens in the same words, so the first step checks them all.
    std::vector<int32_t> first_step = {input.tokens.back()};
    first_step.insert(first_step.end(), opening_.begin(), opening_.end());
    first_step.resize(std::min(
        {static_cast<int>(first_step.size()), Pi0FastRunner::kMostStepRows, style_.most_tokens}));
    std::vector<int32_t>& written = output.tokens;
    written = runner_.follow(first_step);
    while (written.back() != closing_ && std::ssize(written) < style_.most_tokens) {
      written.push_back(runner_.follow(std::span(written).last(1)).front());
    }
    output.normalized =
        actions_.decode(action_ids(output.tokens), info().chunk_rows, info().chunk_columns);
    return output;
  }

  [[nodiscard]] std::vector<int32_t> action_ids(std::span<const int32_t> written) const {
    std::vector<int32_t> ids;
    if (has_random_weights()) {
      std::ranges::transform(written, std::back_inserter(ids),
                             [&](int32_t token) { return token % actions_.size(); });
      return ids;
    }
    const auto opens = [&](std::span<const int32_t> tokens) {
      return !opening_.empty() && std::ranges::mismatch(opening_, tokens).in1 == opening_.end();
    };
    const auto refuse = [&](const std::string& reason) {
      fail("the policy wrote the tokens [{:.400}], {}", fmt::to_string(fmt::join(written, ", ")),
           reason);
    };
    if (style_.needs_opening && !opens(written)) {
      refuse("which do not start with \"Action: \"");
    }
    const int32_t first_action = runner_.shape().vocabulary - 1 - style_.skipped_tokens;
    for (std::span rest = written; !rest.empty() && rest.front() != closing_;) {
      if (opens(rest)) {
        rest = rest.subspan(opening_.size());
        continue;
      }
      ids.push_back(first_action - rest.front());
      // LeRobot drops such a token, which moves every later coefficient, or else gives zeros.
      if (ids.back() < 0 || ids.back() >= actions_.size()) {
        refuse(fmt::format(
            "of which {} is no action token; is --action-tokenizer the one from training?",
            rest.front()));
      }
      rest = rest.subspan(1);
    }
    if (ids.empty()) {
      refuse("which hold no action");
    }
    return ids;
  }

  TextEncoding text_;
  ActionTokenizer actions_;
  ActionText style_;
  int32_t bos_;
  int32_t closing_;  // Random weights never stop early.
  std::vector<int32_t> opening_;
  Pi0FastRunner runner_;
};

Contract resolve_fast_contract(const std::filesystem::path& folder,
                               const ContractOptions& options) {
  Contract contract{
      .tokenizer = kPaliGemmaTokenizer, .writes_actions = true, .flow = {.horizon = 10}};
  if (folder.empty()) {
    return made_up_contract(options, std::move(contract));
  }
  const Config config = read_policy_config(folder);
  read_lerobot_config(folder, contract);
  // Training encodes chunk_size rows, but LeRobot decodes the coefficients as those of fewer.
  if (!options.horizon &&
      config.integer("n_action_steps", {1, kMostHorizon}, 50) != contract.flow.horizon) {
    config.refuse("n_action_steps",
                  fmt::format("chunk_size is {0}; give --action-horizon {0} to decode as it was "
                              "trained, or n_action_steps to do as LeRobot does",
                              contract.flow.horizon));
  }
  read_lerobot_processors(folder,
                          {.prompt = "pi0_fast_prepare_state_tokenizer_processor_step",
                           .for_training = {"action_tokenizer_processor"},
                           .without_statistics = "a base model needs fine-tuning for the robot"},
                          contract);
  take_early_lerobot(config, options, contract);
  apply_contract_options(options, contract);
  check_contract(contract, options);
  return contract;
}

ActionText read_action_text(const PolicySource& source) {
  constexpr int kUsualChunkTokens = 32;
  ActionText style;
  const std::optional<int> most_tokens = source.options.contract.most_action_tokens;
  if (source.folder.empty()) {
    style.most_tokens = most_tokens.value_or(kUsualChunkTokens);
    return style;
  }
  const Config config = read_policy_config(source.folder);
  if (config.has("temperature") &&
      nlohmann::json::parse(config.canonical_text()).at("temperature") != 0) {
    config.refuse("temperature", "only greedy decoding is implemented");
  }
  return {.tokenizer = config.text("action_tokenizer_name", style.tokenizer),
          .skipped_tokens =
              config.integer("fast_skip_tokens", {0, kVocabularyRange.most}, style.skipped_tokens),
          .most_tokens = most_tokens.value_or(
              config.integer("max_decoding_steps", {1, kMostActionTokens}, style.most_tokens)),
          .needs_opening = config.flag("validate_action_token_prefix", true)};
}

// LeRobot encodes for training with the preprocessor's tokenizer, but decodes with the config's.
void check_trained_action_tokenizer(const std::filesystem::path& folder,
                                    const std::string& stated) {
  const auto is_universal = [](const std::string& name) {
    return name == ActionText().tokenizer || name == "physical-intelligence/fast";
  };
  const std::filesystem::path path = folder / "policy_preprocessor.json";
  for (const Config& step : Config(read_text_file(path), path).sections("steps")) {
    const Config settings = step.section("config");
    const std::string name = settings.text("action_tokenizer_name", stated);
    if (name != stated && !(is_universal(name) && is_universal(stated))) {
      settings.refuse("action_tokenizer_name",
                      fmt::format("config.json names {}", printable(stated)));
    }
  }
}

std::filesystem::path find_action_tokenizer(const PolicySource& source,
                                            const std::string& trained_with) {
  const PolicyOptions& options = source.options;
  if (const std::optional<std::string>& name = options.contract.action_tokenizer) {
    if (source.folder.empty()) {
      fail("--action-tokenizer is for trained weights");
    }
    return options.fetch(*name, {.action_tokenizer = true});
  }
  if (source.folder.empty()) {
    return {};
  }
  if (ActionTokenizer::is_in(source.folder / "action_tokenizer")) {
    return source.folder / "action_tokenizer";
  }
  try {
    check_trained_action_tokenizer(source.folder, trained_with);
    return options.fetch(trained_with, {.action_tokenizer = true});
  } catch (const Error& error) {
    fail("name the action tokenizer from training with --action-tokenizer: {}", error.what());
  }
}

}  // namespace

bool is_pi0_fast(const Config& config) {
  return is_lerobot(config) && config.text("type") == "pi0_fast";
}

std::unique_ptr<Policy> open_pi0_fast(PolicySource source) {
  PolicyParts parts{.backend = std::move(source.backend),
                    .contract = resolve_fast_contract(source.folder, source.options.contract)};
  ActionText style = read_action_text(source);
  TextEncoding text(source.find_tokenizer(parts.contract.tokenizer));
  ActionTokenizer actions(find_action_tokenizer(source, style.tokenizer));
  auto shape = source.open_weights<PaliGemmaShape>(parts);
  return std::make_unique<Pi0FastPolicy>(std::move(parts), std::move(shape), source.options.format,
                                         std::move(text), std::move(actions), std::move(style));
}

}  // namespace sloop
