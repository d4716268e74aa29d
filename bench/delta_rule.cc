// One Gated DeltaNet layer at the published shapes, from the convolution to the output gate.

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "bench/harness.h"
#include "tests/backends/delta_rule_shapes.h"

namespace sloop::bench {
namespace {

struct Case {
  RowRole role;
  int sequences;
  int rows_each;
  int kept = 0;  // Above 0, the rows are tentative and their commit is timed too.
};

constexpr std::array kCases = {
    Case{RowRole::generated, 1, 1},     Case{RowRole::generated, 1, 4, 3},
    Case{RowRole::generated, 1, 16, 8}, Case{RowRole::generated, 8, 4, 3},
    Case{RowRole::generated, 8, 1},     Case{RowRole::generated, 32, 1},
    Case{RowRole::generated, 128, 1},   Case{RowRole::prompt, 1, 512},
    Case{RowRole::prompt, 1, 4096},     Case{RowRole::prompt, 16, 256},
};

DeviceTensor random_input(Backend& backend, int rows, int columns) {
  const int distinct_rows = std::min(rows, kPageTokens);
  const std::vector<float> values =
      test::random_values(static_cast<size_t>(distinct_rows) * columns, 1);
  DeviceTensor input(backend, backend.activation_type(), rows, columns);
  for (int first = 0; first < rows; first += distinct_rows) {
    upload_tensor(backend, input.view().slice_rows(first, distinct_rows), values);
  }
  return input;
}

void time_case(Backend& backend, const test::DeltaShape& shape, const Case& work) {
  const DeltaGeometry& geometry = shape.geometry;
  const bool is_prompt = work.role == RowRole::prompt;
  const int rows = work.sequences * work.rows_each;
  backend.reserve_scratch(
      {.limits = {.prompt_rows = rows, .generated_rows = rows, .sequences = work.sequences},
       .delta = {geometry}});
  const DeviceTensor input = random_input(backend, rows, geometry.input_width());
  const DeviceTensor output(backend, backend.activation_type(), rows, geometry.output_width());
  const auto make_batch = [&](int cached_tokens) {
    std::vector<Segment> segments(work.sequences,
                                  {.row_count = work.rows_each, .cached_tokens = cached_tokens});
    for (int sequence = 0; sequence < work.sequences; ++sequence) {
      segments[sequence].sequence = sequence;
    }
    return test::DeviceBatch(backend, test::HostBatch(work.role, segments, work.sequences, 1));
  };
  const test::DeviceBatch first_batch = make_batch(0);
  const test::DeviceBatch later_batch = make_batch(kPageTokens);
  Batch batch = later_batch.view();
  batch.shape.tentative = work.kept > 0;
  const DeviceArray<int32_t> kept(backend, std::vector(work.sequences, work.kept));

  // As in a model, the layers' states together are too large for a cache.
  const int layer_count = is_prompt ? 2 : std::max(64 / work.sequences, 2);
  const test::DeltaLayer weights(geometry);
  std::vector<test::DeviceDeltaLayer> layers;
  std::vector<DeltaMemory> memory;
  for (int index = 0; index < layer_count; ++index) {
    layers.emplace_back(backend, weights, work.sequences, batch.shape.tentative ? rows : 1);
    memory.push_back(layers.back().memory());
    backend.delta_rule(layers.back().op(first_batch.view(), input.view(), output.view()));
  }
  // A back end may store the state only every few steps.
  const int steps = is_prompt ? 1 : 4;
  const double seconds = time_calls(backend, steps * layer_count, [&](int call) {
    const int index = call % layer_count;
    backend.delta_rule(layers[index].op(batch, input.view(), output.view()));
    if (batch.shape.tentative && index == layer_count - 1) {
      backend.commit_delta({batch, geometry, memory, kept.data()});
    }
  });

  // Reading and writing the state once, and the recurrence's three products.
  const double state_entries = static_cast<double>(geometry.output_width()) * geometry.key_size;
  const double row_bytes = static_cast<double>(scalar_bytes(backend.activation_type())) *
                           (geometry.input_width() + geometry.output_width());
  report(fmt::format("{} {} {} x {}", shape.name, is_prompt ? "prompt" : "generated",
                     work.sequences, work.rows_each),
         seconds, 2 * sizeof(float) * state_entries * work.sequences + row_bytes * rows,
         6 * state_entries * rows);
}

}  // namespace
}  // namespace sloop::bench

int main(int argument_count, char** arguments) {
  const auto backend = sloop::bench::open_backend(argument_count, arguments);
  for (const auto& shape : sloop::test::kPublishedDeltaShapes) {
    for (const auto& work : sloop::bench::kCases) {
      sloop::bench::time_case(*backend, shape, work);
    }
  }
}
