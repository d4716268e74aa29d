#include "ops/reference/mamba.h"

#include <algorithm>
#include <cmath>

#include "ops/reference/activations.h"
#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

// One token's x, B and C as the recurrence takes them.
std::vector<double> filter_token(const MambaGeometry& geometry, const MambaWeights& weights,
                                 std::span<const float> input, size_t token) {
  const size_t width = geometry.convolution_width;
  std::vector<double> filtered(geometry.channels());
  for (size_t channel = 0; channel < filtered.size(); ++channel) {
    double sum = weights.convolution_biases[channel];
    for (size_t age = 0; age < width && age <= token; ++age) {
      sum += static_cast<double>(weights.convolution[channel * width + width - 1 - age]) *
             input[(token - age) * geometry.input_width() + geometry.output_width() + channel];
    }
    filtered[channel] = silu(sum);
  }
  return filtered;
}

double time_step(const MambaWeights& weights, size_t head, double time) {
  time += weights.step_biases[head];
  return std::max<double>(softplus(time), weights.least_step);
}

}  // namespace

std::vector<float> mamba(const MambaGeometry& geometry, const MambaWeights& weights,
                         std::span<const float> input) {
  const size_t size = geometry.state_size;
  const size_t outputs = geometry.output_width();
  const size_t group_width = outputs / geometry.groups;
  std::vector<double> state(outputs * size);
  std::vector<float> result;
  for (size_t token = 0; token < input.size() / geometry.input_width(); ++token) {
    const std::vector<double> x = filter_token(geometry, weights, input, token);
    const float* z = &input[token * geometry.input_width()];
    const float* dt = z + outputs + geometry.channels();
    std::vector<double> output(outputs);
    for (size_t value = 0; value < outputs; ++value) {
      const size_t head = value / geometry.head_size;
      const double* b = &x[outputs + value / group_width * size];
      const double* c = b + geometry.groups * size;
      const double step = time_step(weights, head, dt[head]);
      const double decay = std::exp(weights.decay_rates[head] * step);
      double sum = weights.skips[head] * x[value];
      for (size_t index = 0; index < size; ++index) {
        double& entry = state[value * size + index];
        entry = decay * entry + step * x[value] * b[index];
        sum += entry * c[index];
      }
      output[value] = sum * silu(z[value]);
    }
    for (size_t first = 0; first < outputs; first += group_width) {
      Norm norm = weights.output_norm;
      norm.weight += first;
      normalize(norm, std::span(output).subspan(first, group_width));
    }
    result.insert(result.end(), output.begin(), output.end());
  }
  return result;
}

}  // namespace sloop::reference
