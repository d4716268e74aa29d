#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "ops/backend.h"

namespace sloop {

// Measures what a model's matrices are multiplied by. It waits for the device at every call, so it
// cannot be part of a recorded step.
class InputMeter {
 public:
  explicit InputMeter(Backend& backend) : backend_(backend) {}

  // `matrix` is about to take the rows of norm(input).
  void add(const Matrix* matrix, const Norm& norm, const Tensor& input);

  // For MatrixSource::importance: each column's mean square. Empty if the matrix was never used.
  [[nodiscard]] std::vector<float> importance(const Matrix* matrix) const;

 private:
  Backend& backend_;
  std::map<const Matrix*, std::vector<double>> squares_;  // Summed over all rows.
};

}  // namespace sloop
