#pragma once

// A merged projection whose parts are kept in different formats.

#include <memory>
#include <span>
#include <vector>

#include "ops/backend.h"

namespace sloop {

// Ordinary matrices, stacked from the top. It can only be the weight of a Linear, and its format is
// that of its first band.
class BandedMatrix final : public Matrix {
 public:
  explicit BandedMatrix(std::vector<std::unique_ptr<Matrix>> bands);

  [[nodiscard]] std::span<const std::unique_ptr<Matrix>> bands() const { return bands_; }

 private:
  std::vector<std::unique_ptr<Matrix>> bands_;
};

// Loads bands whose formats are set. One band makes an ordinary matrix.
std::unique_ptr<Matrix> load_bands(Backend& backend, std::span<const MatrixSource> bands);

// Calls `run` with ops whose weights each have one format, and that together do what `op` does.
template <typename Run>
void for_each_band(const Linear& op, Run run) {
  const auto* banded = dynamic_cast<const BandedMatrix*>(op.weight);
  if (banded == nullptr) {
    run(op);
    return;
  }
  Linear part = op;
  for (const std::unique_ptr<Matrix>& band : banded->bands()) {
    const ptrdiff_t outputs = band->outputs();
    part.weight = band.get();
    part.output.columns = band->outputs();
    run(part);
    part.output.data =
        static_cast<std::byte*>(part.output.data) + outputs * scalar_bytes(op.output.type);
    part.bias = part.bias == nullptr ? nullptr : part.bias + outputs;
    part.gains = part.gains == nullptr ? nullptr : part.gains + outputs;
  }
}

}  // namespace sloop
