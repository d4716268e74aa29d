#include "models/pi05/modulation.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace sloop {
namespace {

// All the sines, then all the cosines.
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

}  // namespace

TimeConditions::TimeConditions(const WeightSource& source, const std::string& time_mlp, int width,
                               std::span<const double> times, TimePeriods periods)
    : source_(source), width_(width) {
  for (const double time : times) {
    conditions_.push_back(time_features(time, width, periods));
  }
  for (const char* layer : {"_in", "_out"}) {
    conditions_ = apply(time_mlp + layer, width, conditions_);
    for (std::vector<float>& condition : conditions_) {
      for (float& value : condition) {
        value /= 1 + std::exp(-value);
      }
    }
  }
}

TimeConditions::Vectors TimeConditions::modulations(const std::string& norm) const {
  return apply(norm + ".dense", 3 * width_, conditions_);
}

TimeConditions::Vectors TimeConditions::apply(const std::string& module, int rows,
                                              const Vectors& inputs) const {
  const MatrixSource matrix{.parts = {source_.matrix(module + ".weight", rows, width_)},
                            .columns = width_};
  Vectors outputs(inputs.size(), source_.values(module + ".bias", {rows}, {.deviation = 0.1F}));
  std::vector<float> weights(width_);
  for (int row = 0; row < rows; ++row) {
    matrix.read_row(row, weights);
    for (size_t index = 0; index < inputs.size(); ++index) {
      outputs[index][row] +=
          std::transform_reduce(weights.begin(), weights.end(), inputs[index].begin(), 0.0F);
    }
  }
  return outputs;
}

}  // namespace sloop
