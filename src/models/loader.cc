#include "models/loader.h"

#include <utility>

#include "models/planned_bands.h"
#include "ops/banded_matrix.h"
#include "ops/precision_plan.h"

namespace sloop {

Loader::Loader(const Survey& survey, Backend& backend, const ModelInfo& info,
               const BatchLimits& limits, LoadProgress progress)
    : ModelBuilder(survey.source()),
      backend_(backend),
      info_(info),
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
  std::vector<MatrixSource> bands = planned_bands(std::move(matrix_source), use, info_, backend_);
  PrecisionPlan* plan = backend_.precision_plan();
  if (plan != nullptr && bands.front().input_rounding.precision != Precision::bf16) {
    plan->set_scale(bands.front(), [this] {
      return reinterpret_cast<float*>(
          memory_.constants.emplace_back(backend_, sizeof(float)).data());
    });
  }
  memory_.matrices.push_back(load_bands(backend_, bands));
  source().drop_pages();
  loaded_bytes_ += memory_.matrices.back()->bytes();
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
