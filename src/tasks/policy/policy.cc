#include "tasks/policy/policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "engine/stopwatch.h"
#include "tasks/policy/aloha.h"
#include "tasks/policy/frames.h"

namespace sloop {

Policy::Policy(std::unique_ptr<Backend> backend, Pi05Weights weights,
               std::optional<WeightFormat> format, Contract contract, PromptWriter prompts)
    : backend_(std::move(backend)),
      contract_(std::move(contract)),
      prompts_(std::move(prompts)),
      weights_(std::move(weights)),
      runner_(*backend_, weights_, format, contract_.flow) {
  const Pi05Shape& shape = runner_.shape();
  if (contract_.actions.width() > shape.action_width) {
    fail("the actions of {} have {} columns, but the network writes {}",
         contract_.statistics_origin, contract_.actions.width(), shape.action_width);
  }
  // PaliGemma's files add <image> past the table, and Gemma's lack the last 1,152 tokens.
  if (std::abs(prompts_.vocabulary() - shape.vocabulary) > shape.vocabulary / 100) {
    fail("the tokenizer has {} tokens and the network {}, so it is not the one from training",
         prompts_.vocabulary(), shape.vocabulary);
  }
}

ActionChunk Policy::infer(const Observation& observation, Episode& episode) {
  std::vector<double> state = read_state(observation);
  FlowInput input{.pixels = read_views(observation), .tokens = read_prompt(observation, state)};
  const auto written_tokens = static_cast<int>(input.tokens.size());
  ActionChunk chunk{.prompt_tokens = std::min(written_tokens, contract_.flow.most_tokens)};
  chunk.dropped_tokens = written_tokens - chunk.prompt_tokens;
  input.tokens.resize(chunk.prompt_tokens);
  episode.prepare(observation, state, input);

  const Stopwatch stopwatch;
  chunk.normalized = runner_.run(input);
  chunk.network_seconds = stopwatch.seconds();

  chunk.actions = restore_actions(chunk.normalized, state);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(chunk.normalized, is_finite) ||
      !std::ranges::all_of(chunk.actions, is_finite)) {
    fail("the policy gave actions that are not finite");
  }
  episode.remember(observation, std::move(state), chunk.normalized);
  return chunk;
}

std::vector<double> Policy::read_state(const Observation& observation) const {
  std::vector<double> state;
  for (const std::string& key : contract_.state_keys) {
    std::ranges::copy(observation.numbers(key, kMostRobotColumns), std::back_inserter(state));
  }
  if (std::ssize(state) != contract_.state.width()) {
    fail("the state in \"{}\" has {} values, but the policy was trained with {}",
         fmt::join(contract_.state_keys, "\" and \""), state.size(), contract_.state.width());
  }
  // LeRobot's are floats. A joint that rests on its least value must not fall below the first bin.
  if (contract_.conventions != Conventions::openpi) {
    std::ranges::transform(state, state.begin(),
                           [](double value) { return static_cast<float>(value); });
  }
  if (contract_.adapts_aloha) {
    adapt_aloha_state(state);
  }
  return state;
}

std::vector<float> Policy::read_views(const Observation& observation) const {
  const int side = runner_.shape().image_side();
  const size_t view_values = size_t{3} * side * side;
  std::vector<float> pixels(contract_.image_keys.size() * view_values);
  for (size_t view = 0; view < contract_.image_keys.size(); ++view) {
    letterbox(observation, contract_.image_keys[view], contract_.conventions, side,
              std::span(pixels).subspan(view * view_values, view_values));
  }
  return pixels;
}

std::vector<int32_t> Policy::read_prompt(const Observation& observation,
                                         std::span<const double> state) const {
  const std::string& task = observation.text(contract_.prompt_key);
  if (!contract_.writes_state) {
    return prompts_.write(task, std::nullopt);
  }
  std::vector<double> normalized(std::max(contract_.state.width(), contract_.padded_state_width));
  for (int column = 0; column < contract_.state.width(); ++column) {
    normalized[column] = contract_.state.normalize(column, state[column]);
  }
  return prompts_.write(task, normalized);
}

std::vector<float> Policy::restore_actions(std::span<const float> normalized,
                                           std::span<const double> state) const {
  std::vector<float> actions;
  std::vector<double> action(contract_.actions.width());
  for (size_t row = 0; row < normalized.size(); row += runner_.shape().action_width) {
    for (int column = 0; column < contract_.actions.width(); ++column) {
      action[column] = contract_.actions.restore(column, normalized[row + column]);
    }
    for (const int column : contract_.delta_columns) {
      action[column] += state[column];
    }
    if (contract_.adapts_aloha) {
      restore_aloha_action(action);
    }
    actions.insert(actions.end(), action.begin(), action.end());
  }
  return actions;
}

}  // namespace sloop
