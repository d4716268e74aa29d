#include "models/policy/flow.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sloop {

std::vector<double> flow_times(int steps) {
  std::vector<double> times(steps);
  for (int step = 0; step < steps; ++step) {
    times[step] = 1 - static_cast<double>(step) / steps;
  }
  times.push_back(kWarmStartTime);
  return times;
}

std::vector<float> time_features(double time, int width, TimePeriods periods) {
  const int pairs = width / 2;
  std::vector<float> features(width);
  for (int pair = 0; pair < pairs; ++pair) {
    const double period =
        periods.shortest * std::pow(periods.longest / periods.shortest, pair / (pairs - 1.0));
    // In training the time is a float.
    const double angle = 2 * std::numbers::pi * static_cast<float>(time) / period;
    features[pair] = static_cast<float>(std::sin(angle));
    features[pairs + pair] = static_cast<float>(std::cos(angle));
  }
  return features;
}

// The guided velocity is v - pull * (previous - (x - time * v)). As in LeRobot, the network's
// Jacobian counts as the identity, so no backward pass is needed.
std::vector<float> guided_step_terms(int steps, double travel, const Guidance& guidance) {
  const size_t size = guidance.previous.size();
  const size_t width = size / guidance.weights.size();
  const double length = 1.0 / steps;
  const std::vector<double> times = flow_times(steps);
  std::vector<float> terms(3 * size * steps);
  for (int step = 0; step < steps; ++step) {
    const double time = times[step];
    const double done = 1 - time;
    const double strength =
        step == 0 ? guidance.strongest
                  : std::min(guidance.strongest, (time * time + done * done) / (time * done));
    float* const keep = &terms[3 * size * step];
    float* const shift = keep + size;
    float* const gain = shift + size;
    for (size_t index = 0; index < size; ++index) {
      const double weight = guidance.weights[index / width];
      const double pull = guidance.only_slows ? 0 : strength * weight;
      const double speed = guidance.only_slows ? 1 - weight : 1 - pull * time;
      keep[index] = static_cast<float>(1 - length * pull);
      shift[index] = static_cast<float>(length * pull * guidance.previous[index]);
      gain[index] = static_cast<float>(length * travel * speed);
    }
  }
  return terms;
}

}  // namespace sloop
