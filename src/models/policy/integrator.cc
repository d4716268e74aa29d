#include "models/policy/integrator.h"

namespace sloop {

size_t FlowIntegrator::bytes() const {
  return DeviceTensor::bytes(ScalarType::f32, 2 * schedule_.rows + 2 + term_rows(),
                             schedule_.columns);
}

void FlowIntegrator::load() {
  const int columns = schedule_.columns;
  actions_ = DeviceTensor(backend_, ScalarType::f32, schedule_.rows, columns);
  velocity_ = DeviceTensor(backend_, ScalarType::f32, schedule_.rows, columns);
  guided_terms_ = DeviceTensor(backend_, ScalarType::f32, term_rows(), columns);
  step_lengths_ = DeviceTensor(backend_, ScalarType::f32, 2, columns);
  std::vector lengths(columns, static_cast<float>(schedule_.travel / schedule_.steps));
  lengths.resize(size_t{2} * columns, static_cast<float>(schedule_.travel * kWarmStartTime));
  upload_tensor(backend_, step_lengths_.view(), lengths);
}

FlowPath FlowIntegrator::upload(const NetworkInput& input) {
  upload_tensor(backend_, actions_.view(), input.start);
  if (!input.guidance) {
    return input.is_warm ? FlowPath::warm : FlowPath::cold;
  }
  upload_tensor(backend_, guided_terms_.view(),
                guided_step_terms(schedule_.steps, schedule_.travel, *input.guidance));
  return FlowPath::guided;
}

void FlowIntegrator::integrate(FlowPath path, const Predict& predict) const {
  const Tensor& actions = actions_.view();
  const bool is_warm = path == FlowPath::warm;
  for (int step = 0; step < (is_warm ? 1 : schedule_.steps); ++step) {
    predict(is_warm ? schedule_.steps : step, actions, velocity_.view());
    Tensor gain = step_lengths_.view().slice_rows(is_warm ? 1 : 0, 1);
    if (path == FlowPath::guided) {
      const auto term = [&](int index) {
        return guided_terms_.view().slice_rows((3 * step + index) * schedule_.rows, schedule_.rows);
      };
      backend_.multiply_add(
          {.input = actions, .factors = term(0), .addend = term(1), .output = actions});
      gain = term(2);
    }
    backend_.multiply_add(
        {.input = velocity_.view(), .factors = gain, .addend = actions, .output = actions});
  }
}

std::vector<float> FlowIntegrator::download() const {
  return download_tensor(backend_, actions_.view());
}

}  // namespace sloop
