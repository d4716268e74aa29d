#pragma once

// pi0.5: PaliGemma reads the views and the text once. A smaller Gemma, the expert, then turns noise
// into actions, attending in each layer to that layer's keys and values.

#include <map>
#include <string>
#include <vector>

#include "models/pi05/modulation.h"
#include "models/pi05/paligemma.h"

namespace sloop {

// What TimeConditions gives for each of the expert's norms, by name.
using Modulations = std::map<std::string, std::vector<std::vector<float>>>;

Modulations compute_modulations(const Pi05Shape& shape, const TimeConditions& conditions);

// A block reads rms(residual) * (1 + scale) + shift, and its result is multiplied by the gate.
// `time` is an index into the times that the modulations were computed for.
class AdaptiveNorm {
 public:
  AdaptiveNorm(ModelBuilder& builder, const std::vector<std::vector<float>>& modulations);

  [[nodiscard]] Projection entering(int time, Projection projection) const;
  [[nodiscard]] Projection leaving(int time, Projection projection) const;

 private:
  std::vector<Norm> norms_;
  std::vector<const float*> gates_;
};

class ExpertLayer {
 public:
  ExpertLayer(const Layer& layer, const Pi05Shape& shape, const Modulations& modulations,
              const Rope& rope);

  void forward(const Pass& pass, int time, const Tensor& residual) const;

 private:
  AttentionGeometry heads_;
  Rope rope_;
  int cache_;
  AdaptiveNorm attention_norm_;
  Projection input_;
  Projection output_;
  AdaptiveNorm mlp_norm_;
  Projection gate_and_up_;
  Projection down_;
  Tensor projected_;
  Tensor mixed_;
  Tensor activated_;
};

// It declares a cache for each layer of the tower, and then one for each of the backbone. It calls
// nothing but ops.
class Pi05 {
 public:
  Pi05(const Pi05Shape& shape, const Modulations& modulations, ModelBuilder& builder);

  // Fills the backbone's caches. The first rows of `prefix` are those of `views`.
  void observe(const Pass& views, const Tensor& patches, const Pass& prefix) const;
  // The pass continues the prefix. Both tensors are F32 [horizon, action_width].
  void predict(const Pass& pass, int time, const Tensor& actions, const Tensor& velocity) const;

 private:
  PaliGemma backbone_;
  Projection action_input_;
  std::vector<ExpertLayer> expert_;
  AdaptiveNorm final_norm_;
  Projection action_output_;

  Tensor action_residual_;
  Tensor rounded_actions_;
};

}  // namespace sloop
