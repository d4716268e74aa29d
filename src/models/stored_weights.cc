#include "models/stored_weights.h"

#include "models/registry.h"
#include "models/survey.h"
#include "weights/checkpoint.h"
#include "weights/stored_size.h"

namespace sloop {

StoredWeights stored_weights(const Model& model) {
  const Config config(model.config_text(), "config.json");
  const std::unique_ptr<WeightSource> source = model.checkpoint()->open_weights();
  Survey survey(*source, model.backend());
  find_family(config).build(config, survey);

  StoredWeights stored;
  double all_weights = 0;
  double all_bits = 0;
  for (const auto& [matrix, use] : survey.matrices()) {
    for (const MatrixPart& part : matrix.parts) {
      const int64_t weights = int64_t{part.rows} * matrix.columns;
      stored.type_weights[stored_type_name(part)] += weights;
      all_weights += static_cast<double>(weights);
      all_bits += static_cast<double>(weights) * stored_bits_per_weight(part);
    }
  }
  stored.bits_per_weight = all_bits / all_weights;
  return stored;
}

}  // namespace sloop
