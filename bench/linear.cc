// Times the linear op at the 27B's shapes in q4, each alone and then chained as in a layer.

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "bench/harness.h"
#include "tests/backends/harness.h"
#include "tests/backends/linear_shapes.h"

namespace sloop::bench {
namespace {

constexpr int kMostRows = 4096;
// Calls cycle through this many copies of a matrix, so that none is found in a cache.
constexpr int kCopies = 8;

class Projection {
 public:
  Projection(Backend& backend, const test::LinearShape& shape)
      : backend_(backend),
        shape_(shape),
        norm_(backend, test::random_values(shape.columns, 1, 0.1F, 1)),
        input_(backend, backend.activation_type(), kMostRows, shape.columns),
        output_(backend, backend.activation_type(), kMostRows, shape.outputs) {
    constexpr int kDistinctRows = 256;
    const auto values = test::random_values(size_t{kDistinctRows} * shape.columns, 2);
    for (int first = 0; first < kMostRows; first += kDistinctRows) {
      upload_tensor(backend, input_.view().slice_rows(first, kDistinctRows), values);
    }
    for (int copy = 0; copy < kCopies; ++copy) {
      matrices_.push_back(backend.load_matrix(random_source(shape, WeightFormat::q4, copy)));
    }
  }

  void run(RowRole role, int rows, int call) const {
    backend_.linear(
        {.role = role,
         .input = input_.view().first_rows(rows),
         .norm = {.weight = shape_.normalized ? norm_.data() : nullptr, .epsilon = 1e-6F},
         .weight = matrices_[call % kCopies].get(),
         .epilogue = shape_.epilogue,
         .output = output_.view().first_rows(rows)});
  }

  [[nodiscard]] const char* name() const { return shape_.name; }
  [[nodiscard]] const Matrix& matrix() const { return *matrices_[0]; }

 private:
  Backend& backend_;
  test::LinearShape shape_;
  DeviceArray<float> norm_;
  DeviceTensor input_;
  DeviceTensor output_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
};

void time_chain(Backend& backend, std::span<const Projection> chain, RowRole role, int rows) {
  const int calls = role == RowRole::generated ? 4 * kCopies : 2;
  const double seconds = time_calls(backend, calls, [&](int call) {
    for (const Projection& projection : chain) {
      projection.run(role, rows, call);
    }
  });
  double bytes = 0;
  double operations = 0;
  for (const Projection& projection : chain) {
    bytes += static_cast<double>(projection.matrix().bytes());
    operations += 2.0 * rows * projection.matrix().rows() * projection.matrix().columns();
  }
  report(fmt::format("{}, {} {} rows", chain.size() == 1 ? chain[0].name() : "27B layer", rows,
                     role == RowRole::generated ? "generated" : "prompt"),
         seconds, bytes, operations);
}

void run(Backend& backend) {
  const auto layer_shapes = std::span(test::kLargeShapes).first(4);
  backend.reserve_scratch(
      {.limits = {.prompt_rows = kMostRows, .generated_rows = 128},
       .widest_input = std::ranges::max(layer_shapes, {}, &test::LinearShape::columns).columns});
  std::vector<Projection> layer;
  for (const test::LinearShape& shape : layer_shapes) {
    layer.emplace_back(backend, shape);
  }

  const auto time_rows = [&](RowRole role, int rows) {
    for (const Projection& projection : layer) {
      time_chain(backend, {&projection, 1}, role, rows);
    }
    time_chain(backend, layer, role, rows);
  };
  for (const int rows : {1, 4, 8, 16, 32, 128}) {
    time_rows(RowRole::generated, rows);
  }
  for (const int rows : {32, 128, 512, kMostRows}) {
    time_rows(RowRole::prompt, rows);
  }
}

}  // namespace
}  // namespace sloop::bench

int main(int argument_count, char** arguments) {
  sloop::bench::run(*sloop::bench::open_backend(argument_count, arguments));
}
