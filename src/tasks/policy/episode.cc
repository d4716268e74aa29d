#include "tasks/policy/episode.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"

namespace sloop {
namespace {

// The keys that Sloop adds to an observation. All may be left out.
constexpr const char* kNoiseKey = "noise";
constexpr const char* kResetKey = "reset";
constexpr const char* kExecutedKey = "executed_actions";
constexpr const char* kDelayKey = "inference_delay";
constexpr int kMostActionCount = 1 << 30;

// `share` falls from 1 to 0 over the rows that fade.
double faded_weight(Fade fade, double share) {
  switch (fade) {
    case Fade::at_once:
      return 0;
    case Fade::never:
      return 1;
    case Fade::linear:
      return share;
    case Fade::exponential:
      break;
  }
  return share * std::expm1(share) / (std::numbers::e - 1);
}

// Box and Muller's method, a pair from each draw. The standard library's took from 22 to 130 ns a
// value, by the compiler, and a chunk has thousands.
void draw_normal(std::mt19937_64& generator, std::span<float> values) {
  constexpr float kUnit = 0x1p-32F;
  for (size_t index = 0; index < values.size(); index += 2) {
    const uint64_t bits = generator();
    const float share = (static_cast<float>(static_cast<uint32_t>(bits)) + 1) * kUnit;
    const float radius = std::sqrt(-2 * std::log(share));
    const float angle = static_cast<float>(static_cast<uint32_t>(bits >> 32)) * kUnit * 2 *
                        std::numbers::pi_v<float>;
    values[index] = radius * std::cos(angle);
    if (index + 1 < values.size()) {
      values[index + 1] = radius * std::sin(angle);
    }
  }
}

}  // namespace

void Episode::prepare(const Observation& observation, std::span<const double> state,
                      NetworkInput& input) {
  input.start = noise_for(observation);
  start_from(observation, carried_rows(observation, state), input);
}

void Episode::start_from(const Observation& observation, std::vector<float> rest,
                         NetworkInput& input) const {
  if (rest.empty()) {
    return;
  }
  if (contract_.overlap == Overlap::real_time) {
    input.guidance = guidance(std::move(rest), delay_of(observation));
    return;
  }
  input.is_warm = true;
  const size_t last_row = rest.size() - width_;
  for (size_t index = 0; index < input.start.size(); ++index) {
    const float previous = rest[std::min(index, last_row + index % width_)];
    input.start[index] = std::lerp(previous, input.start[index], float{kWarmStartTime});
  }
}

void Episode::remember(const Observation& observation, std::vector<double> state,
                       std::vector<float> chunk) {
  if (contract_.overlap == Overlap::off) {
    return;
  }
  if (std::ssize(chunk) != int64_t{rows_} * width_ ||
      std::ssize(state) != contract_.state.width()) {
    fail("an episode remembers a chunk of {} by {} and a state of {}", rows_, width_,
         contract_.state.width());
  }
  task_ = observation.text(contract_.prompt_key);
  state_ = std::move(state);
  chunk_ = std::move(chunk);
}

std::vector<float> Episode::noise_for(const Observation& observation) {
  std::vector<float> noise(static_cast<size_t>(rows_) * width_);
  if (!observation.has(kNoiseKey)) {
    draw_normal(generator_, noise);
  } else if (observation.array(kNoiseKey).shape == std::vector<int64_t>{rows_, width_}) {
    std::ranges::copy(observation.numbers(kNoiseKey, std::ssize(noise)), noise.begin());
  } else {
    fail("\"{}\" must have the shape [{}, {}]", kNoiseKey, rows_, width_);
  }
  return noise;
}

std::vector<float> Episode::carried_rows(const Observation& observation,
                                         std::span<const double> state) const {
  if (contract_.overlap == Overlap::off) {
    return {};
  }
  // OpenPI's client says nothing when an episode ends, but a new task is always a new one.
  const bool resets = observation.has(kResetKey) && observation.count(kResetKey, 1) == 1;
  if (chunk_.empty() || resets || observation.text(contract_.prompt_key) != task_) {
    return {};
  }
  const int executed = executed_rows(observation);
  return executed < contract_.flow.horizon ? unexecuted(executed, state) : std::vector<float>();
}

int Episode::delay_of(const Observation& observation) {
  return observation.has(kDelayKey) ? observation.count(kDelayKey, kMostActionCount) : 0;
}

int Episode::executed_rows(const Observation& observation) const {
  if (observation.has(kExecutedKey)) {
    return observation.count(kExecutedKey, kMostActionCount);
  }
  if (!contract_.executed_rows) {
    fail(
        "--overlap needs to know how many actions have run since the last call; send \"{}\", or "
        "give --executed-actions",
        kExecutedKey);
  }
  return *contract_.executed_rows;
}

// Relative columns keep their targets, and so move against the state.
std::vector<float> Episode::unexecuted(int executed, std::span<const double> state) const {
  std::vector<float> rest(chunk_.begin() + ptrdiff_t{executed} * width_,
                          chunk_.begin() + ptrdiff_t{contract_.flow.horizon} * width_);
  const Scaler& scaler = contract_.actions;
  for (size_t row = 0; row < rest.size(); row += width_) {
    for (const int column : contract_.delta_columns) {
      const double target = scaler.restore(column, rest[row + column]) + state_[column];
      rest[row + column] = static_cast<float>(scaler.normalize(column, target - state[column]));
    }
  }
  return rest;
}

// LeRobot keeps only the robot's own columns of a chunk, and so pulls the padding towards zero.
Guidance Episode::guidance(std::vector<float> rest, int delay) const {
  const int end = std::min(contract_.chunking.rows, static_cast<int>(rest.size()) / width_);
  Guidance result{.previous = std::move(rest),
                  .weights = std::vector<float>(rows_),
                  .strongest = contract_.chunking.strongest};
  result.previous.resize(static_cast<size_t>(rows_) * width_);
  for (int row = 0; row < end; ++row) {
    const std::span values =
        std::span(result.previous).subspan(static_cast<size_t>(row) * width_, width_);
    std::ranges::fill(values.subspan(contract_.actions.width()), 0.0F);
    result.weights[row] = static_cast<float>(
        row < delay ? 1 : faded_weight(contract_.chunking.fade, (end - row) / (end - delay + 1.0)));
  }
  return result;
}

}  // namespace sloop
