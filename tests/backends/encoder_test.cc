#include "ops/reference/encoder.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

Tensor on_host(std::vector<float>& values, int columns) {
  return {.data = values.data(),
          .rows = static_cast<int>(values.size()) / columns,
          .columns = columns,
          .stride = columns};
}

class EncoderTest : public BackendTest {
 protected:
  // For F32, that of a sum of some thousand terms.
  [[nodiscard]] double tolerance() {
    return backend().activation_type() == ScalarType::f32 ? 5e-6 : 4e-3;
  }

  void expect_rows(const Tensor& output, const std::vector<float>& expected) {
    EXPECT_LT(worst_row_error(download_tensor(backend(), output), expected, output.columns),
              tolerance());
  }
};

TEST_P(EncoderTest, Normalizes) {
  constexpr int kRows = 11;
  for (const int width : {2, 77, 384, 1152, 1283, 4608}) {
    SCOPED_TRACE(width);
    // The mean is far from zero, and epsilon large, so that leaving either out shows.
    std::vector<float> values = random_values(size_t{kRows} * width, 1, 0.7F, 3);
    const std::vector<float> weights = random_values(width, 2, 0.3F, 1);
    const std::vector<float> biases = random_values(width, 3);
    const DeviceArray<float> device_weights(backend(), weights);
    const DeviceArray<float> device_biases(backend(), biases);
    const DeviceTensor input = make_activations(backend(), width, values);
    const DeviceTensor output = make_poisoned(backend(), input.view().type, kRows, width);

    backend().normalize({input.view(), {device_weights.data(), 0.4F}, output.view()});
    expect_rows(output.view(),
                reference::normalize({on_host(values, width), {weights.data(), 0.4F}}));

    const Norm norm = {device_weights.data(), 0.4F, true, device_biases.data()};
    const Tensor last_row = input.view().slice_rows(kRows - 1, 1);
    backend().normalize({last_row, norm, output.view().first_rows(1)});
    backend().normalize({input.view(), norm, input.view()});
    expect_rows(input.view(), reference::normalize({on_host(values, width),
                                                    {weights.data(), 0.4F, true, biases.data()}}));
    EXPECT_EQ(download_tensor(backend(), last_row),
              download_tensor(backend(), output.view().first_rows(1)));
  }
}

TEST_P(EncoderTest, GathersRows) {
  constexpr int kTaps = 3;
  const std::vector<int32_t> indices = {4, 0, 2, -1, -1, -1, 3, -1, 3, -1, 1, 0};
  const std::vector<float> weights = random_values(indices.size(), 1, 0.3F, 1);
  const DeviceArray<int32_t> device_indices(backend(), indices);
  const DeviceArray<float> device_weights(backend(), weights);
  for (const int width : {1, 77, 480}) {
    std::vector<float> source = random_values(5L * width, 2, 1, 3);
    const DeviceTensor activations = make_activations(backend(), width, source);
    const DeviceArray<float> floats(backend(), source);
    Tensor table = on_host(source, width);
    table.data = floats.data();
    for (const Gather mode : {Gather::sum, Gather::add, Gather::join}) {
      for (const bool from_table : {false, true}) {
        SCOPED_TRACE(fmt::format("width {}, mode {}", width, static_cast<int>(mode)));
        const int columns = mode == Gather::join ? kTaps * width : width;
        std::vector<float> before = random_values(4L * columns, 3);
        const DeviceTensor output = make_activations(backend(), columns, before);
        backend().gather_rows({.source = from_table ? table : activations.view(),
                               .indices = {device_indices.data(), kTaps},
                               .weights = from_table ? device_weights.data() : nullptr,
                               .mode = mode,
                               .output = output.view()});
        expect_rows(output.view(),
                    reference::gather_rows({.source = on_host(source, width),
                                            .indices = {indices.data(), kTaps},
                                            .weights = from_table ? weights.data() : nullptr,
                                            .mode = mode,
                                            .output = on_host(before, columns)}));
      }
    }
  }
}

TEST_P(EncoderTest, LooksUpTheRowsPositions) {
  HostBatch host(RowRole::prompt, {{.row_count = 3}}, 1, kPageTokens);
  host.rows[0].positions = {0, 2, 1};
  host.rows[2].positions = {1, 0, 2};
  const DeviceBatch batch(backend(), host);
  const DeviceTensor table = make_activations(backend(), 1, std::vector{10.0F, 11.0F, 12.0F});
  const DeviceTensor output = make_poisoned(backend(), table.view().type, 3, 1);
  backend().gather_rows({.source = table.view(),
                         .indices = RowIndices::positions(batch.view(), 1),
                         .output = output.view()});
  EXPECT_EQ(download_tensor(backend(), output.view()), (std::vector{12.0F, 11.0F, 10.0F}));
}

TEST_P(EncoderTest, MultipliesAndAdds) {
  constexpr int kRows = 5;
  for (const int width : {3, 32, 1001}) {
    SCOPED_TRACE(width);
    std::vector<float> inputs = random_values(size_t{kRows} * width, 1, 1, 3);
    std::vector<float> others = random_values(size_t{kRows} * width, 2, 1, 3);
    std::vector<float> row = random_values(width, 3, 0.3F, 1);
    const DeviceTensor input = make_activations(backend(), width, inputs);
    const DeviceTensor other = make_activations(backend(), width, others);
    const DeviceArray<float> device_row(backend(), row);
    Tensor shared = on_host(row, width);
    shared.data = device_row.data();
    const Tensor host_input = on_host(inputs, width);
    const Tensor host_other = on_host(others, width);

    const DeviceTensor floats = make_poisoned(backend(), ScalarType::f32, kRows, width);
    backend().multiply_add({.input = input.view(), .output = floats.view()});
    expect_rows(floats.view(), inputs);
    backend().multiply_add({floats.view(), other.view(), {}, floats.view()});
    expect_rows(floats.view(), reference::multiply_add({host_input, host_other, {}, host_input}));
    backend().multiply_add({input.view(), other.view(), {}, floats.view(), /*sine=*/true});
    expect_rows(floats.view(),
                reference::multiply_add({host_input, host_other, {}, host_input, /*sine=*/true}));
    backend().multiply_add({input.view(), shared, other.view(), other.view()});
    expect_rows(other.view(),
                reference::multiply_add({host_input, on_host(row, width), host_other, host_other}));
  }
}

TEST_P(EncoderTest, PoolsRanges) {
  const std::vector<RowRange> ranges = {{0, 1}, {3, 7}, {9, 61}, {69, 1}};
  const DeviceArray<RowRange> device_ranges(backend(), ranges);
  for (const int width : {5, 384, 1001}) {
    // All negative, so that a maximum cannot start from zero.
    std::vector<float> values = random_values(70L * width, 1, 1, -4);
    const DeviceTensor input = make_activations(backend(), width, values);
    for (const Reduction reduction : {Reduction::mean, Reduction::max}) {
      for (const ScalarType type : {ScalarType::f32, backend().activation_type()}) {
        const DeviceTensor output = make_poisoned(backend(), type, 4, width);
        backend().pool({input.view(), device_ranges.data(), reduction, output.view()});
        expect_rows(
            output.view(),
            reference::pool({on_host(values, width), ranges.data(), reduction, {.rows = 4}}));
      }
    }
  }
}

// A product with the number 1 leaves only the curve. The two forms differ by up to 5e-4.
TEST_P(EncoderTest, TellsTheFormsOfGeluApart) {
  std::vector<float> inputs = {-0x1p15F, -40, 40, 0x1p15F};
  for (int step = -128; step <= 128; ++step) {
    inputs.push_back(static_cast<float>(step) / 16);
  }
  const auto rows = static_cast<int>(inputs.size());
  const float one = 1;
  const auto matrix = backend().load_matrix(
      {.parts = {{.rows = 1, .data = &one, .type = ScalarType::f32}}, .columns = 1});
  backend().reserve_scratch({.limits = {.prompt_rows = rows}, .widest_input = 1});
  const DeviceTensor input = make_activations(backend(), 1, inputs);
  const DeviceTensor output(backend(), ScalarType::f32, rows, 1);
  for (const Epilogue form : {Epilogue::gelu, Epilogue::gelu_tanh}) {
    backend().linear(
        {.input = input.view(), .weight = matrix.get(), .epilogue = form, .output = output.view()});
    const std::vector<float> results = download_tensor(backend(), output.view());
    for (int row = 0; row < rows; ++row) {
      const double x = inputs[row];
      const double curve =
          form == Epilogue::gelu
              ? std::erf(x / std::numbers::sqrt2)
              : std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
      EXPECT_NEAR(results[row], x * (1 + curve) / 2, tolerance() < 1e-5 ? 2e-6 : 1e-4) << x;
    }
  }
}

SLOOP_TEST_EVERY_BACKEND(EncoderTest);

}  // namespace
}  // namespace sloop::test
