#include "ops/banded_matrix.h"

#include <utility>

namespace sloop {
namespace {

Matrix::Description describe(std::span<const std::unique_ptr<Matrix>> bands) {
  Matrix::Description whole = {.columns = bands.front()->columns(),
                               .format = bands.front()->format()};
  for (const std::unique_ptr<Matrix>& band : bands) {
    whole.rows += band->rows();
    whole.bytes += band->bytes();
  }
  return whole;
}

}  // namespace

BandedMatrix::BandedMatrix(std::vector<std::unique_ptr<Matrix>> bands)
    : Matrix(describe(bands)), bands_(std::move(bands)) {}

std::unique_ptr<Matrix> load_bands(Backend& backend, std::span<const MatrixSource> bands) {
  if (bands.size() == 1) {
    return backend.load_matrix(bands.front());
  }
  std::vector<std::unique_ptr<Matrix>> matrices;
  for (const MatrixSource& band : bands) {
    matrices.push_back(backend.load_matrix(band));
  }
  return std::make_unique<BandedMatrix>(std::move(matrices));
}

}  // namespace sloop
