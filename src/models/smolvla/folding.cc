#include "models/smolvla/folding.h"

#include <algorithm>
#include <cmath>

namespace sloop {
namespace {

// Rotated, dimension i of a head's lower half is x[i] cos - x[i + half] sin, and its partner is
// x[i + half] cos + x[i] sin.
std::vector<float> fold_context(const WeightSource& source, const std::string& attention,
                                const AttentionGeometry& heads) {
  const int width = heads.kv_width();
  const int half = heads.head_size / 2;
  const auto read = [&](const char* module) {
    return source.values(attention + module + ".weight", {width, width},
                         {.deviation = 1 / std::sqrt(static_cast<float>(width))});
  };
  const std::vector<float> keys = read("k_proj");
  const std::vector<float> values = read("v_proj");
  const ptrdiff_t columns = ptrdiff_t{3} * width;
  std::vector<float> matrix(2 * columns * width);
  for (ptrdiff_t row = 0; row < width; ++row) {
    const float* const stored = &keys[row * width];
    float* const folded = &matrix[row * columns];
    for (int column = 0; column < width; ++column) {
      folded[column] =
          column % heads.head_size < half ? stored[column + half] : -stored[column - half];
    }
    std::copy_n(stored, width, folded + width);
    std::copy_n(&values[row * width], width, &matrix[(width + row + 1) * columns - width]);
  }
  return matrix;
}

}  // namespace

FoldedWeights::FoldedWeights(const WeightSource& source, const SmolVlaShape& shape,
                             const FlowSettings& settings) {
  const int hidden = shape.expert.hidden;
  const int width = shape.action_width;
  const std::string first = shape.root + "action_in_proj";
  const std::string second = shape.root + "action_time_mlp_in";

  HostRows units(width, std::vector<float>(width));
  for (int column = 0; column < width; ++column) {
    units[column][column] = 1;
  }
  HostRows columns = multiply_on_host(source, first, hidden, units);
  for (std::vector<float>& column : columns) {
    column.resize(size_t{2} * hidden);
  }
  columns = multiply_on_host(source, second, hidden, columns);
  for (int row = 0; row < hidden; ++row) {
    for (const std::vector<float>& column : columns) {
      action_matrix.push_back(column[row]);
    }
  }

  const HostRows bias = dense_on_host(source, first, hidden, {std::vector<float>(width)});
  for (const double time : flow_times(settings.steps)) {
    std::ranges::copy(time_features(time, hidden, settings.periods),
                      std::back_inserter(time_biases.emplace_back(bias.front())));
  }
  time_biases = dense_on_host(source, second, hidden, time_biases);

  for (int layer = 0; layer < shape.expert.layers; ++layer) {
    if (shape.crosses(layer)) {
      context_matrices[layer] =
          fold_context(source, shape.expert.layer_prefix(layer) + "self_attn.", shape.heads);
    }
  }
}

std::vector<float> key_rotation(const AttentionGeometry& heads, std::span<const float> frequencies,
                                int position) {
  const size_t width = heads.kv_width();
  std::vector<float> factors(2 * width);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float angle = frequencies[pair] * static_cast<float>(position);
    const float sine = std::sin(angle);
    const float cosine = std::cos(angle);
    for (size_t column = pair; column < width; column += frequencies.size()) {
      factors[column] = sine;
      factors[width + column] = cosine;
    }
  }
  return factors;
}

}  // namespace sloop
