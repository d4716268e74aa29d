// Sampling from Qwen3.5's vocabulary.

#include <fmt/core.h>

#include <array>
#include <vector>

#include "bench/harness.h"
#include "tests/backends/harness.h"

namespace sloop::bench {
namespace {

constexpr int kVocabulary = 248077;
// Top-p's time depends on the draw, so each timing covers many.
constexpr int kDraws = 32;

struct Sampler {
  const char* name;
  SamplingSettings settings;
};

constexpr std::array kSamplers = {
    Sampler{"greedy", {.temperature = 0}},
    Sampler{"unfiltered", {}},
    Sampler{"top-k 20, top-p 0.95", {.top_k = 20, .top_p = 0.95F}},
    Sampler{"top-k 20, top-p 0.8, presence", {.top_k = 20, .top_p = 0.8F, .presence_penalty = 1}},
    Sampler{"top-k 5000", {.top_k = 5000}},
    Sampler{"top-p 0.95", {.top_p = 0.95F}},
    Sampler{"top-p 0.95, nearly flat", {.temperature = 10, .top_p = 0.95F}},
    Sampler{"min-p 0.05", {.min_p = 0.05F}},
};

void time_samplers(Backend& backend, int rows) {
  backend.reserve_scratch(
      {.limits = {.sequences = rows, .outputs = rows}, .vocabulary = kVocabulary});
  const std::vector<float> values = test::random_values(kVocabulary, 1, 6);
  const DeviceTensor logits(backend, ScalarType::f32, rows, kVocabulary);
  for (const auto& [name, settings] : kSamplers) {
    std::vector<SampleRow> requests;
    for (int row = 0; row < rows; ++row) {
      upload_tensor(backend, logits.view().slice_rows(row, 1), values);
    }
    for (int draw = 0; draw < kDraws * rows; ++draw) {
      requests.push_back({.settings = settings, .sequence = draw % rows, .draw = draw});
    }
    const DeviceArray<SampleRow> device_requests(backend, requests);
    const DeviceArray<uint32_t> counts(backend, static_cast<size_t>(rows) * kVocabulary);
    const DeviceArray<int32_t> tokens(backend, rows);
    const double seconds = time_calls(backend, kDraws, [&](int index) {
      backend.sample({.logits = logits.view(),
                      .rows = device_requests.data() + static_cast<ptrdiff_t>(index) * rows,
                      .token_counts = counts.data(),
                      .tokens = tokens.data()});
    });
    report(fmt::format("{} x {}", rows, name), seconds, 1.0 * sizeof(float) * kVocabulary * rows,
           0);
  }
}

}  // namespace
}  // namespace sloop::bench

int main(int argument_count, char** arguments) {
  const auto backend = sloop::bench::open_backend(argument_count, arguments);
  for (const int rows : {1, 32, 128}) {
    sloop::bench::time_samplers(*backend, rows);
  }
}
