#include "models/loader.h"

#include <utility>

namespace sloop {

Loader::Loader(const Survey& survey, const Model& model, const BatchLimits& limits,
               LoadProgress progress)
    : ModelBuilder(survey.source()),
      backend_(model.backend()),
      info_(model.info()),
      progress_(std::move(progress)) {
  for (const auto& [which, layout] : survey.layouts(limits)) {
    memory_.activations[which] = DeviceTensor(backend_, layout.type, layout.rows, layout.columns);
  }
}

Tensor Loader::activations(Activation which, int columns) {
  return memory_.activations.at(which).view().first_columns(columns);
}

const Matrix* Loader::place_matrix(MatrixSource matrix_source, MatrixUse use) {
  report_progress();
  matrix_source.format = matrix_format(info_.format, use);
  memory_.matrices.push_back(backend_.load_matrix(matrix_source));
  source().drop_pages();
  loaded_bytes_ += backend_.matrix_bytes(matrix_source);
  return memory_.matrices.back().get();
}

const void* Loader::place_bytes(std::span<const std::byte> bytes) {
  loaded_bytes_ += bytes.size();
  return memory_.constants.emplace_back(backend_, bytes).data();
}

ModelMemory Loader::finish() {
  backend_.synchronize();
  report_progress();
  return std::move(memory_);
}

void Loader::report_progress() const {
  if (progress_) {
    progress_(loaded_bytes_, info_.weight_bytes);
  }
}

}  // namespace sloop
