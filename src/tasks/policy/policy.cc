#include "tasks/policy/policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "base/stopwatch.h"
#include "ops/precision_plan.h"
#include "tasks/policy/aloha.h"

namespace sloop {
namespace {

template <typename Values>
bool are_finite(const Values& values) {
  return std::ranges::all_of(values,
                             [](auto value) { return std::isfinite(static_cast<float>(value)); });
}

void check_chunk(const char* name, std::span<const float> values, const PolicyInfo& info) {
  if (std::ssize(values) != int64_t{info.chunk_rows} * info.chunk_columns || !are_finite(values)) {
    fail("{} must be {} by {} finite values", name, info.chunk_rows, info.chunk_columns);
  }
}

void check_frame(const Frame& frame) {
  const size_t count = std::visit([](const auto& values) { return values.size(); }, frame.values);
  if (frame.size.width < 1 || frame.size.height < 1 || count % Image::kChannels != 0 ||
      static_cast<int64_t>(count / Image::kChannels) != frame.size.pixels()) {
    fail("{} values are no frame of {} by {}", count, frame.size.width, frame.size.height);
  }
  const auto* floats = std::get_if<std::vector<float>>(&frame.values);
  if (floats != nullptr && !are_finite(*floats)) {
    fail("a frame holds a value that is not finite");
  }
}

}  // namespace

void Policy::set_info(PolicyInfo info) {
  if (contract().actions.width() > info.chunk_columns) {
    fail("the actions of {} have {} columns, but the network writes {}",
         contract().statistics_origin, contract().actions.width(), info.chunk_columns);
  }
  if (contract().flow.horizon > info.chunk_rows) {
    fail("a horizon of {} is more than the {} actions that the network writes",
         contract().flow.horizon, info.chunk_rows);
  }
  info_ = std::move(info);
}

void Policy::check_state_width(std::span<const double> state) const {
  if (std::ssize(state) != contract().state.width()) {
    fail("the state in \"{}\" has {} values, but the policy was trained with {}",
         fmt::join(contract().state_keys, "\" and \""), state.size(), contract().state.width());
  }
}

nlohmann::ordered_json Policy::metadata() const {
  constexpr std::array kConventions = {"openpi", "lerobot", "early-lerobot"};
  constexpr std::array kOverlaps = {"off", "warm-start", "real-time"};
  const Contract& terms = contract();
  const PrecisionPlan* plan = backend().precision_plan();
  nlohmann::ordered_json stated = {
      {"policy", info_.family},
      {"weights", name_of(info_.format)},
      {"precision", name_of(plan == nullptr ? Precision::bf16 : plan->precision())},
      {"calibrated", plan != nullptr && plan->has_fixed_scales()},
      {"random_weights", has_random_weights()},
      {"conventions", kConventions.at(static_cast<size_t>(terms.conventions))},
      {"image_keys", terms.image_keys},
      {"image_side", std::max(info_.frame_size.width, info_.frame_size.height)},
      {"state_keys", terms.state_keys},
      {"state_dim", terms.state.width()},
      {"state_normalization", terms.state.kind()},
      {"discrete_state", terms.writes_state},
      {"prompt_key", terms.prompt_key},
      {"action_horizon", terms.flow.horizon},
      {"action_dim", terms.actions.width()},
      {"action_normalization", terms.actions.kind()},
      {"delta_columns", terms.delta_columns},
      {"overlap", kOverlaps.at(static_cast<size_t>(terms.overlap))}};
  if (info_.takes_noise) {
    stated["noise_shape"] = {info_.chunk_rows, info_.chunk_columns};
    stated["flow_steps"] = terms.flow.steps;
  }
  if (terms.adapts_aloha) {
    stated["reset_pose"] = {0, -1.5, 1.5, 0, 0, 0};  // OpenPI's ALOHA client asks for it.
  }
  return stated;
}

Episode Policy::begin_episode() const {
  return {contract(), info_.chunk_rows, info_.chunk_columns};
}

ActionChunk Policy::infer(const Observation& observation, Episode& episode) {
  std::vector<double> state = read_state(observation);
  NetworkInput input{.frames = read_frames(observation), .state = normalize_state(state)};
  PolicyPrompt prompt = write_prompt(observation, input);
  ActionChunk chunk{.prompt_tokens = static_cast<int>(prompt.tokens.size()),
                    .dropped_tokens = prompt.dropped_tokens};
  input.tokens = std::move(prompt.tokens);
  start_flow(observation, state, episode, input);

  const Stopwatch stopwatch;
  chunk.output = run(input);
  chunk.network_seconds = stopwatch.seconds();

  chunk.actions = restore_actions(chunk.output.normalized, state);
  episode.remember(observation, std::move(state), chunk.output.normalized);
  return chunk;
}

std::vector<double> Policy::read_state(const Observation& observation) const {
  std::vector<double> state;
  const std::vector<int>& widths = contract().state_widths;
  for (size_t index = 0; index < contract().state_keys.size(); ++index) {
    const std::string& key = contract().state_keys[index];
    const std::vector<double> values = observation.numbers(key, kMostRobotColumns);
    if (!widths.empty() && std::ssize(values) != widths[index]) {
      fail("{} has {} values, but the policy was trained with {}", printable(key), values.size(),
           widths[index]);
    }
    state.insert(state.end(), values.begin(), values.end());
  }
  check_state_width(state);
  // LeRobot's are floats. A joint that rests on its least value must not fall below the first bin.
  if (contract().conventions != Conventions::openpi) {
    std::ranges::transform(state, state.begin(),
                           [](double value) { return static_cast<float>(value); });
  }
  if (contract().adapts_aloha) {
    adapt_aloha_state(state);
  }
  return state;
}

std::vector<double> Policy::normalize_state(std::span<const double> state) const {
  check_state_width(state);
  std::vector<double> normalized(state.size());
  for (int column = 0; column < std::ssize(state); ++column) {
    normalized[column] = contract().state.normalize(column, state[column]);
  }
  return normalized;
}

void Policy::start_flow(const Observation& observation, std::span<const double> state,
                        Episode& episode, NetworkInput& input) const {
  check_state_width(state);
  if (info_.takes_noise) {
    episode.prepare(observation, state, input);
  }
}

NetworkOutput Policy::run_watching_device(const NetworkInput& input) {
  try {
    return run_network(input);
  } catch (const Error&) {
    // After a fault in a kernel, every call to the device fails, and so does this one.
    try {
      backend().synchronize();
    } catch (const Error&) {
      has_failed_ = true;
    }
    throw;
  }
}

NetworkOutput Policy::run(const NetworkInput& input) {
  std::ranges::for_each(input.frames, check_frame);
  if (!are_finite(input.state)) {
    fail("the normalised state is not finite");
  }
  if (info_.takes_noise) {
    check_chunk("the noise", input.start, info_);
  }
  if (input.guidance) {
    check_chunk("the previous chunk", input.guidance->previous, info_);
    if (input.is_warm || std::ssize(input.guidance->weights) != info_.chunk_rows) {
      fail("guidance needs {} weights and a cold start", info_.chunk_rows);
    }
  }
  NetworkOutput output = run_watching_device(input);
  if (!are_finite(output.normalized)) {
    fail("the policy gave actions that are not finite");
  }
  return output;
}

std::vector<float> Policy::restore_actions(std::span<const float> normalized,
                                           std::span<const double> state) const {
  check_chunk("the normalised actions", normalized, info_);
  check_state_width(state);
  std::vector<float> actions = to_robot_units(normalized, state);
  if (!are_finite(actions)) {
    fail("the policy gave actions that are not finite");
  }
  return actions;
}

std::vector<float> Policy::to_robot_units(std::span<const float> normalized,
                                          std::span<const double> state) const {
  const Contract& terms = contract();
  std::vector<float> actions;
  std::vector<double> action(terms.actions.width());
  for (ptrdiff_t row = 0; row < terms.flow.horizon; ++row) {
    for (int column = 0; column < terms.actions.width(); ++column) {
      action[column] =
          terms.actions.restore(column, normalized[row * info_.chunk_columns + column]);
    }
    for (const int column : terms.delta_columns) {
      action[column] += state[column];
    }
    if (terms.adapts_aloha) {
      restore_aloha_action(action);
    }
    actions.insert(actions.end(), action.begin(), action.end());
  }
  return actions;
}

}  // namespace sloop
