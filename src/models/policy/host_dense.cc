#include "models/policy/host_dense.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace sloop {

HostRows multiply_on_host(const WeightSource& source, const std::string& module, int outputs,
                          const HostRows& inputs) {
  const auto columns = static_cast<int>(inputs.at(0).size());
  const MatrixSource matrix{.parts = {source.matrix(module + ".weight", outputs, columns)},
                            .columns = columns};
  HostRows results(inputs.size(), std::vector<float>(outputs));
  std::vector<float> weights(columns);
  for (int row = 0; row < outputs; ++row) {
    matrix.read_row(row, weights);
    for (size_t index = 0; index < inputs.size(); ++index) {
      results[index][row] =
          std::transform_reduce(weights.begin(), weights.end(), inputs[index].begin(), 0.0F);
    }
  }
  return results;
}

HostRows dense_on_host(const WeightSource& source, const std::string& module, int outputs,
                       const HostRows& inputs) {
  HostRows results = multiply_on_host(source, module, outputs, inputs);
  const std::vector<float> bias = source.values(module + ".bias", {outputs}, {.deviation = 0.1F});
  for (std::vector<float>& result : results) {
    std::ranges::transform(result, bias, result.begin(), std::plus());
  }
  return results;
}

HostRows silu_on_host(HostRows rows) {
  for (std::vector<float>& row : rows) {
    for (float& value : row) {
      value /= 1 + std::exp(-value);
    }
  }
  return rows;
}

}  // namespace sloop
