#include "ops/reference/delta_rule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/activations.h"
#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

void set_length(std::span<double> values, double length) {
  const double scale = length / std::sqrt(dot(values, values) + 1e-6);
  for (double& value : values) {
    value *= scale;
  }
}

// One token's q, k and v as the recurrence takes them.
std::vector<double> convolve(const DeltaGeometry& geometry, std::span<const float> taps,
                             std::span<const float> input, size_t token) {
  const size_t width = geometry.convolution_width;
  std::vector<double> mixed(geometry.channels());
  for (size_t channel = 0; channel < mixed.size(); ++channel) {
    double sum = 0;
    for (size_t age = 0; age < width && age <= token; ++age) {
      sum += static_cast<double>(taps[channel * width + width - 1 - age]) *
             input[(token - age) * geometry.input_width() + channel];
    }
    mixed[channel] = silu(sum);
  }
  const size_t size = geometry.key_size;
  for (int head = 0; head < geometry.key_heads; ++head) {
    set_length(std::span(mixed).subspan(head * size, size), 1 / std::sqrt(size));
    set_length(std::span(mixed).subspan(geometry.key_width() + head * size, size), 1);
  }
  return mixed;
}

struct HeadStep {
  std::span<const double> query;
  std::span<const double> key;
  std::span<const double> value;
  double decay = 0;
  double strength = 0;
};

// Updates one head's state and returns S q.
std::vector<double> advance(std::span<double> state, const HeadStep& step) {
  std::vector<double> output(step.value.size());
  for (size_t index = 0; index < output.size(); ++index) {
    const std::span<double> row = state.subspan(index * step.key.size(), step.key.size());
    for (double& entry : row) {
      entry *= step.decay;
    }
    const double update = step.strength * (step.value[index] - dot(row, step.key));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] += update * step.key[column];
    }
    output[index] = dot(row, step.query);
  }
  return output;
}

}  // namespace

std::vector<float> delta_rule(const DeltaGeometry& geometry, const DeltaWeights& weights,
                              std::span<const float> input) {
  const size_t key_size = geometry.key_size;
  const size_t value_size = geometry.value_size;
  const size_t key_width = geometry.key_width();
  std::vector states(geometry.value_heads, std::vector<double>(value_size * key_size));
  std::vector<float> result;
  for (size_t token = 0; token < input.size() / geometry.input_width(); ++token) {
    const std::vector<double> convolved = convolve(geometry, weights.convolution, input, token);
    const std::span mixed(convolved);
    const float* z = &input[token * geometry.input_width() + geometry.channels()];
    const float* b = z + geometry.output_width();
    const float* a = b + geometry.value_heads;
    for (int head = 0; head < geometry.value_heads; ++head) {
      const int key_head = head / (geometry.value_heads / geometry.key_heads);
      const double time_step = softplus(static_cast<double>(a[head]) + weights.decay_biases[head]);
      std::vector<double> output = advance(
          states[head], {.query = mixed.subspan(key_head * key_size, key_size),
                         .key = mixed.subspan(key_width + key_head * key_size, key_size),
                         .value = mixed.subspan(2 * key_width + head * value_size, value_size),
                         .decay = std::exp(weights.decay_rates[head] * time_step),
                         .strength = sigmoid(b[head])});
      normalize(weights.output_norm, output);
      for (size_t index = 0; index < value_size; ++index) {
        const double gate = z[head * value_size + index];
        const double factor = geometry.sigmoid_gate ? sigmoid(gate) : silu(gate);
        result.push_back(static_cast<float>(output[index] * factor));
      }
    }
  }
  return result;
}

}  // namespace sloop::reference
