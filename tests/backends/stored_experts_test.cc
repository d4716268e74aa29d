// The experts op on matrices that keep a checkpoint's values. Each expert has scales of its own.

#include <algorithm>
#include <deque>
#include <functional>

#include "ops/reference/experts.h"
#include "tests/backends/backend_test.h"
#include "tests/weights/stored_tensor.h"
#include "weights/stored_formats.h"

namespace sloop::test {
namespace {

constexpr ExpertsGeometry kStoredGeometry = {
    .hidden = 256, .experts = 3, .chosen = 2, .width = 256, .shared_width = 256};
constexpr int kMostStoredRows = 40;

class StoredExperts {
 public:
  StoredExperts(Backend& backend, Encoding gate_and_up, Encoding down)
      : backend_(backend),
        norm_(random_values(kStoredGeometry.hidden, 1, 0.3F, 1)),
        device_norm_(backend, norm_) {
    const auto [hidden, experts, chosen, width, shared_width] = kStoredGeometry;
    const MatrixPart router = {
        .rows = kStoredGeometry.router_outputs(), .seed = 1, .deviation = 0.06F};
    host_ = {.geometry = kStoredGeometry,
             .norm = {.weight = norm_.data(), .epsilon = 0.01F},
             .router = {.parts = {router}, .columns = hidden},
             .routed = {stack(gate_and_up, 2 * experts, width, hidden, /*gated=*/true),
                        stack(down, experts, hidden, width, /*gated=*/false)},
             .shared = {stack(down, 2, shared_width, hidden, /*gated=*/true),
                        stack(gate_and_up, 1, hidden, shared_width, /*gated=*/false)}};
    op_ = {.geometry = kStoredGeometry,
           .norm = {.weight = device_norm_.data(), .epsilon = host_.norm.epsilon},
           .router = load(host_.router),
           .routed = {load(host_.routed.gate_and_up), load(host_.routed.down)},
           .shared = {load(host_.shared.gate_and_up), load(host_.shared.down)}};
  }

  // Of the first rows, which keeps the reference short.
  double error(RowRole role, int rows) {
    const size_t hidden = kStoredGeometry.hidden;
    std::vector<float> input = random_values(rows * hidden, 2, 0.125F);
    const DeviceTensor residual = make_activations(backend_, kStoredGeometry.hidden, input);
    const DeviceTensor chosen =
        make_poisoned(backend_, ScalarType::f32, rows, kStoredGeometry.chosen);
    op_.role = role;
    op_.residual = residual.view();
    op_.choices = chosen.view();
    backend_.experts(op_);

    const int checked = std::min(rows, 4);
    input.resize(checked * hidden);
    const std::vector<float> choices = download_tensor(backend_, chosen.view().first_rows(checked));
    std::vector<float> expected =
        reference::experts(host_, input, std::vector<int>(choices.begin(), choices.end()));
    std::ranges::transform(expected, input, expected.begin(), std::plus());
    return relative_error(download_tensor(backend_, residual.view().first_rows(checked)), expected);
  }

 private:
  MatrixSource stack(Encoding encoding, int parts, int rows, int columns, bool gated) {
    MatrixSource source = {.columns = columns, .gated = gated};
    for (int part = 0; part < parts; ++part) {
      const auto seed = static_cast<unsigned>(tensors_.size());
      source.parts.push_back(
          tensors_.emplace_back(stored_kind(encoding), rows, columns, seed).part());
    }
    source.format = stored_format(source);
    return source;
  }

  const Matrix* load(const MatrixSource& source) {
    return matrices_.emplace_back(backend_.load_matrix(source)).get();
  }

  Backend& backend_;
  std::vector<float> norm_;
  DeviceArray<float> device_norm_;
  std::deque<RandomTensor> tensors_;
  reference::ExpertsWeights host_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  Experts op_;
};

class StoredExpertsTest : public BackendTest {};

TEST_P(StoredExpertsTest, MatchTheReferenceInEveryResidentFormat) {
  using enum Encoding;
  constexpr std::array kCycle = {q4_k, q6_k, q8_0, iq4_xs, nvfp4, fp8, awq};
  backend().reserve_scratch(
      {.limits = {.prompt_rows = kMostStoredRows, .generated_rows = kMostStoredRows},
       .experts = {kStoredGeometry}});
  for (size_t index = 0; index < kCycle.size(); ++index) {
    StoredExperts layer(backend(), kCycle[index], kCycle[(index + 1) % kCycle.size()]);
    for (const RowRole role : {RowRole::generated, RowRole::prompt}) {
      for (const int rows : {1, kMostStoredRows}) {
        // Three products in a row, each of which rounds as Linear does.
        EXPECT_LT(layer.error(role, rows), 0.025)
            << stored_kind(kCycle[index]).name << ", " << rows << " rows";
      }
    }
  }
}

SLOOP_TEST_EVERY_BACKEND(StoredExpertsTest);

}  // namespace
}  // namespace sloop::test
