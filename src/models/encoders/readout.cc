#include "models/encoders/readout.h"

#include <numeric>
#include <utility>

namespace sloop {

Readout::Readout(const MatrixPart& matrix, int columns, std::span<const int> rows,
                 std::vector<float> biases)
    : biases_(std::move(biases)) {
  biases_.resize(rows.size());
  const MatrixSource source{.parts = {matrix}, .columns = columns};
  std::vector<float> values(round_up(columns, kBlockColumns));
  for (const int row : rows) {
    source.read_row(row, values);
    weights_.insert(weights_.end(), values.begin(), values.begin() + columns);
  }
}

double Readout::logit(int output, std::span<const float> input) const {
  return std::inner_product(input.begin(), input.end(), &weights_[output * input.size()],
                            double{biases_[output]});
}

}  // namespace sloop
