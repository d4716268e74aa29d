#include "models/survey.h"

#include <algorithm>

#include "base/error.h"
#include "models/planned_bands.h"
#include "weights/formats/whole_rows.h"

namespace sloop {

Tensor Survey::activations(Activation which, int columns) {
  widths_[which] = std::max(widths_[which], columns);
  return {};
}

const Matrix* Survey::place_matrix(MatrixSource source, MatrixUse use) {
  matrices_.emplace_back(std::move(source), use);
  return nullptr;
}

const void* Survey::place_bytes(std::span<const std::byte> bytes) {
  constant_bytes_ += bytes.size();
  return nullptr;
}

ModelInfo Survey::summarize(std::optional<WeightFormat> format, bool fp8_prefill,
                            std::optional<WeightFormat> expert_format) const {
  if (experts().empty() && expert_format) {
    fail("--expert-weights is for a mixture of experts, and this model is none; use --weights");
  }
  if (!experts().empty() && format && is_lattice(*format)) {
    fail("--weights {0} is for dense models; give a mixture of experts --expert-weights {0}",
         name_of(*format));
  }
  const bool quantized = std::ranges::any_of(matrices_, [](const auto& matrix) {
    return std::ranges::any_of(matrix.first.parts, &MatrixPart::is_quantized);
  });
  const bool kept = quantized || source().fixes_precision();
  const bool has_logits = widths_.contains(Activation::logits);
  ModelInfo info{.rounding = format || kept ? format : automatic_format(parameters()),
                 .expert_rounding = expert_format,
                 .fp8_prefill = fp8_prefill,
                 .parameters = parameters(),
                 .vocabulary = has_logits ? widths_.at(Activation::logits) : 0,
                 .weight_bytes = constant_bytes_,
                 .step_weight_bytes = constant_bytes_,
                 .caches = caches(),
                 .experts = experts(),
                 .streams = streams()};
  for (const auto& [source, use] : matrices_) {
    for (const MatrixSource& band : planned_bands(source, use, info, backend_)) {
      const size_t bytes = backend_.matrix_bytes(band);
      info.weight_bytes += bytes;
      if (use == MatrixUse::experts) {
        info.expert_bytes += bytes;
      } else if (use != MatrixUse::embedding) {
        info.step_weight_bytes += bytes;
      }
      const int64_t weights = int64_t{band.rows()} * band.columns;
      info.format_weights[band.format] += weights;
      if (rounds_q4_to_fp8(band.format, band.input_rounding)) {
        info.most_rounded_q4_weights = std::max(info.most_rounded_q4_weights, weights);
      }
    }
    info.widest_input = std::max(info.widest_input, source.columns);
  }
  for (const MatrixSource& table : mapped_tables()) {
    info.mapped_parameters += int64_t{table.rows()} * table.columns;
  }
  const auto count_of = [](const auto& entry) { return entry.second; };
  info.format =
      info.rounding.value_or(std::ranges::max_element(info.format_weights, {}, count_of)->first);
  return info;
}

std::map<Activation, TensorLayout> Survey::layouts(const BatchLimits& limits) const {
  std::map<Activation, TensorLayout> layouts;
  for (const auto& [which, columns] : widths_) {
    const bool outputs_only = which == Activation::selected || which == Activation::logits;
    const bool floats = which == Activation::logits || which == Activation::choices ||
                        which == Activation::gains || which == Activation::indices;
    layouts[which] = {
        .type = floats ? ScalarType::f32 : backend_.activation_type(),
        .rows = outputs_only ? limits.outputs : std::max(limits.prompt_rows, limits.generated_rows),
        .columns = columns};
  }
  return layouts;
}

}  // namespace sloop
