// Times the linear op in BF16, FP8 and INT8, with the rounding of its input: at pi0.5's shapes, and
// at the 27B's in q4.

#include <fmt/core.h>

#include <vector>

#include "bench/harness.h"
#include "ops/precision_plan.h"
#include "tests/backends/harness.h"
#include "tests/backends/linear_shapes.h"

namespace sloop::bench {
namespace {

void time_rounded(Backend& backend, const test::LinearShape& shape, int rows, WeightFormat format,
                  const InputRounding& rounding) {
  // Calls cycle through so many copies of a matrix that none is found in a cache.
  const int copies = 2 + (100 << 20) / (shape.outputs * shape.columns);
  std::vector<std::unique_ptr<Matrix>> matrices;
  for (int copy = 0; copy < copies; ++copy) {
    MatrixSource source = random_source(shape, format, copy);
    source.input_rounding = rounding;
    matrices.push_back(backend.load_matrix(source));
  }
  constexpr int kDistinctRows = 16;
  const auto values = test::random_values(size_t{kDistinctRows} * shape.columns, 2);
  const DeviceTensor input(backend, backend.activation_type(), rows, shape.columns);
  for (int first = 0; first < rows; first += kDistinctRows) {
    upload_tensor(backend, input.view().slice_rows(first, kDistinctRows), values);
  }
  const DeviceTensor output(backend, backend.activation_type(), rows, shape.outputs);
  const DeviceArray<float> norm(backend, test::random_values(shape.columns, 1, 0.1F, 1));

  const double seconds = time_calls(backend, copies, [&](int call) {
    backend.linear({.input = input.view(),
                    .norm = {.weight = shape.normalized ? norm.data() : nullptr,
                             .epsilon = 1e-6F,
                             .centered = shape.modulated},
                    .weight = matrices[call].get(),
                    .epilogue = shape.epilogue,
                    .output = output.view()});
  });
  report(fmt::format("{}, {} rows, {} as {}", shape.name, rows, name_of(format),
                     name_of(rounding.precision)),
         seconds, static_cast<double>(matrices[0]->bytes()),
         2.0 * rows * matrices[0]->rows() * shape.columns);
}

void run_precisions(Backend& backend) {
  constexpr int kChunkRows = 4096;
  backend.reserve_scratch({.limits = {.prompt_rows = kChunkRows},
                           .widest_input = 17408,
                           .most_rounded_q4_weights = int64_t{2} * 17408 * 5120});
  for (const test::LinearShape& shape : std::span(test::kLargeShapes).first(4)) {
    for (const Precision precision : {Precision::bf16, Precision::fp8}) {
      time_rounded(backend, shape, kChunkRows, WeightFormat::q4, {.precision = precision});
    }
  }
  backend.waive_batch_invariance();
  backend.reserve_scratch({.limits = {.prompt_rows = kChunkRows}, .widest_input = 17408});
  for (const test::LinearShape& shape : test::kPolicyShapes) {
    const int rows = shape.biased ? 512 : 528;
    time_rounded(backend, shape, rows, WeightFormat::bf16, {});
    time_rounded(backend, shape, rows, WeightFormat::fp8,
                 {.precision = Precision::fp8, .scale = 0.02F});
    time_rounded(backend, shape, rows, WeightFormat::q8, {.precision = Precision::int8});
  }
}

}  // namespace
}  // namespace sloop::bench

int main(int argument_count, char** arguments) {
  sloop::bench::run_precisions(*sloop::bench::open_backend(argument_count, arguments));
}
