#include "models/planned_bands.h"

#include <utility>

#include "models/builder.h"
#include "ops/precision_plan.h"

namespace sloop {

std::vector<MatrixSource> planned_bands(MatrixSource source, MatrixUse use, const ModelInfo& info,
                                        const Backend& backend) {
  const PrecisionPlan* plan = backend.precision_plan();
  if (is_projection(use) && plan != nullptr && plan->choose(source, info.parameters)) {
    return {std::move(source)};
  }
  std::vector<MatrixSource> bands = resident_bands(std::move(source), use, info);
  for (MatrixSource& band : bands) {
    if (info.fp8_prefill && takes_fp8_prompts(use) && band.format == WeightFormat::q4 &&
        band.columns <= kMostRoundedColumns) {
      band.input_rounding.precision = Precision::fp8;
    }
  }
  return bands;
}

}  // namespace sloop
