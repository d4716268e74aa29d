#include "models/builder.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "models/model.h"
#include "weights/stored_formats.h"

namespace sloop {

std::vector<MatrixSource> resident_bands(MatrixSource source, MatrixUse use,
                                         const ModelInfo& info) {
  const std::optional<WeightFormat> rounding =
      use == MatrixUse::experts && info.expert_rounding ? info.expert_rounding : info.rounding;
  std::vector<MatrixSource> bands;
  if (!rounding && is_projection(use) && !source.gated) {
    bands = stored_bands(std::move(source));
  } else {
    source.format = rounding ? matrix_format(*rounding, use) : stored_format(source);
    bands.push_back(std::move(source));
  }
  for (MatrixSource& band : bands) {
    if (is_lattice(band.format) && !takes_lattice(use, !info.experts.empty())) {
      band.format = matrix_format(WeightFormat::q8, use);
    }
  }
  return bands;
}

void ModelBuilder::switch_source(const WeightSource& source) {
  source_ = &source;
  if (guide_) {
    guide_->forget_stream();
  }
}

void ModelBuilder::guide_rounding(std::optional<WeightFormat> rounding,
                                  const ModelImportance& measured) {
  if (rounding == WeightFormat::q4) {
    guide_.emplace(measured);
  }
}

void ModelBuilder::note_norm(const std::vector<float>& gains) {
  if (guide_) {
    guide_->note_norm(gains);
  }
}

const Matrix* ModelBuilder::place_guided(MatrixSource source, MatrixUse use, StreamUse stream_use) {
  if (guide_) {
    source.importance = guide_->importance(source, stream_use);
  }
  return place_matrix(std::move(source), use);
}

const Matrix* ModelBuilder::matrix(const std::vector<Module>& modules, int columns, MatrixUse use,
                                   StreamUse stream_use) {
  MatrixSource stack{.columns = columns, .gated = use == MatrixUse::gated_projection};
  for (const Module& module : modules) {
    stack.parts.push_back(source_->matrix(module.weight(), module.rows, columns));
  }
  return matrix(std::move(stack), use, stream_use);
}

const Matrix* ModelBuilder::matrix(MatrixSource stack, MatrixUse use, StreamUse stream_use) {
  parameters_ += int64_t{stack.rows()} * stack.columns;
  return place_guided(std::move(stack), use, stream_use);
}

const Matrix* ModelBuilder::first_rows(const Module& module, int rows, int columns) {
  const MatrixPart whole = source_->matrix(module.weight(), module.rows, columns);
  return place_guided({.parts = {whole.slice(0, rows)}, .columns = columns}, MatrixUse::head,
                      StreamUse::none);
}

const Matrix* ModelBuilder::convolution(const Module& module, int channels, const Shape& stored) {
  const int64_t columns = std::reduce(stored.begin(), stored.end(), int64_t{1}, std::multiplies());
  const int64_t taps = columns / channels;
  Shape shape = stored;
  shape.insert(shape.begin(), module.rows);
  const std::vector<float> weight = source_->values(
      module.weight(), shape, {.deviation = 1 / std::sqrt(static_cast<float>(columns))});

  std::vector<float>& values = convolutions_.emplace_back(weight.size());
  for (int64_t index = 0; index < std::ssize(weight); ++index) {
    const int64_t column = index % columns;
    values[index] = weight[index - column + column % channels * taps + column / channels];
  }
  const MatrixPart part{.rows = module.rows, .data = values.data(), .type = ScalarType::f32};
  return matrix({.parts = {part}, .columns = static_cast<int>(columns)}, MatrixUse::projection);
}

const float* ModelBuilder::bias(const std::vector<Module>& modules) {
  std::vector<float> joined;
  for (const Module& module : modules) {
    const std::vector<float> part = read(module.name + ".bias", {module.rows}, {.deviation = 0.1F});
    joined.insert(joined.end(), part.begin(), part.end());
  }
  return constant(joined);
}

std::vector<float> ModelBuilder::read(const std::string& name, const Shape& shape,
                                      Distribution random) {
  std::vector<float> values = source_->values(name, shape, random);
  parameters_ += std::ssize(values);
  return values;
}

int ModelBuilder::declare_cache(const CacheGeometry& geometry) {
  caches_.push_back(geometry);
  return static_cast<int>(caches_.size()) - 1;
}

Tensor ModelBuilder::declare_experts(const ExpertsGeometry& geometry) {
  experts_.push_back(geometry);
  const int first = std::exchange(choice_columns_, choice_columns_ + geometry.chosen);
  Tensor choices = activations(Activation::choices, choice_columns_);
  choices.columns = geometry.chosen;
  if (choices.data != nullptr) {
    choices.data = choices.row<float>(0) + first;
  }
  return choices;
}

}  // namespace sloop
