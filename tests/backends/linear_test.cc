#include "ops/reference/linear.h"

#include <algorithm>
#include <numeric>

#include "ops/banded_matrix.h"
#include "tests/backends/backend_test.h"
#include "tests/backends/linear_shapes.h"
#include "tests/weights/stored_tensor.h"
#include "weights/formats/scalars.h"
#include "weights/random_rows.h"
#include "weights/stored_formats.h"

namespace sloop::test {
namespace {

constexpr std::array kFormats = {WeightFormat::q4, WeightFormat::q8, WeightFormat::bf16};
constexpr std::array kLatticeFormats = {WeightFormat::q2, WeightFormat::e8p};
// One for each of the other formats, and for each way of reading a header.
constexpr std::array kRoles = {RowRole::generated, RowRole::prompt};

// One matrix on a back end, with random inputs for up to `rows` rows.
class Problem {
 public:
  Problem(Backend& backend, const LinearShape& shape, WeightFormat format, int rows)
      : Problem(backend, shape, {random_source(shape, format, 1)}, rows) {}

  Problem(Backend& backend, const LinearShape& shape, std::vector<MatrixSource> bands, int rows)
      : backend_(backend),
        shape_(shape),
        source_(joined(bands)),
        matrix_(load_bands(backend, bands)),
        input_(random_values(static_cast<size_t>(rows) * shape.columns, 2, 3,
                             shape.modulated ? 1 : 0)),
        residual_(random_values(
            shape.epilogue == Epilogue::add ? static_cast<size_t>(rows) * shape.outputs : 0, 3)),
        norm_(random_values(shape.normalized ? shape.columns : 0, 4, 0.3F, 1)),
        bias_(random_values(shape.biased ? source_.rows() : 0, 5)),
        shifts_(random_values(shape.modulated && shape.normalized ? shape.columns : 0, 6)),
        gains_(random_values(shape.modulated && !source_.gated ? shape.outputs : 0, 7)) {
    const int64_t weights = int64_t{source_.rows()} * shape.columns;
    backend.reserve_scratch(
        {.limits = {.prompt_rows = rows, .generated_rows = rows},
         .widest_input = shape.columns,
         .most_rounded_q4_weights = matrix_->rounds_input(RowRole::prompt, rows) ? weights : 0});
  }

  // The op's output for `count` rows from `first`.
  std::vector<float> run(RowRole role, int first, int count) {
    const DeviceTensor input =
        make_activations(backend_, shape_.columns, rows_of(input_, shape_.columns, first, count));
    const DeviceTensor output =
        shape_.epilogue == Epilogue::add
            ? make_activations(backend_, shape_.outputs,
                               rows_of(residual_, shape_.outputs, first, count))
            : make_poisoned(backend_,
                            shape_.float_output ? ScalarType::f32 : backend_.activation_type(),
                            count, shape_.outputs);
    const auto norm = upload_unless_empty(norm_);
    const auto bias = upload_unless_empty(bias_);
    const auto shifts = upload_unless_empty(shifts_);
    const auto gains = upload_unless_empty(gains_);
    backend_.linear({.role = role,
                     .input = input.view(),
                     .norm = make_norm(norm.data(), shifts.data()),
                     .weight = matrix_.get(),
                     .bias = bias.data(),
                     .gains = gains.data(),
                     .epilogue = shape_.epilogue,
                     .output = output.view()});
    return download_tensor(backend_, output.view());
  }

  [[nodiscard]] KernelVariants variants(int rows) const {
    return backend_.kernel_variants(
        {.role = RowRole::generated, .input = {.rows = rows}, .weight = matrix_.get()});
  }

  // Holds the first rows of the output to the reference, in at most `sample` of its columns.
  void expect_reference(std::span<const int> row_counts, int sample) {
    const int count = std::min(sample, shape_.outputs);
    std::vector<int> outputs(count);
    for (int index = 0; index < count; ++index) {
      outputs[index] =
          static_cast<int>(int64_t{index} * (shape_.outputs - 1) / std::max(count - 1, 1));
    }
    const auto reference_for = [&](bool rounded) {
      return reference::linear({.input = input_,
                                .norm = make_norm(norm_.empty() ? nullptr : norm_.data(),
                                                  shifts_.empty() ? nullptr : shifts_.data()),
                                .weight = &source_,
                                .bias = bias_,
                                .gains = gains_,
                                .epilogue = shape_.epilogue,
                                .residual = residual_,
                                .rounded = rounded},
                               outputs);
    };
    std::array<std::vector<float>, 2> references;  // Without and with the input's rounding.

    for (const RowRole role : std::span(kRoles).last(shape_.modulated ? 1 : 2)) {
      for (const int rows : row_counts) {
        SCOPED_TRACE(fmt::format("{}, {}, {} {} rows", shape_.name, name_of(matrix_->format()),
                                 rows, role == RowRole::prompt ? "prompt" : "generated"));
        const std::vector<float> whole = run(role, 0, rows);
        EXPECT_TRUE(std::ranges::all_of(whole, [](float value) { return std::isfinite(value); }));
        std::vector<float> actual;
        for (int64_t row = 0; row < rows; ++row) {
          for (const int output : outputs) {
            actual.push_back(whole[row * shape_.outputs + output]);
          }
        }
        const bool rounded = matrix_->rounds_input(role, rows);
        std::vector<float>& expected = references.at(rounded ? 1 : 0);
        if (expected.empty()) {
          expected = reference_for(rounded);
        }
        const auto wanted = rows_of(expected, count, 0, rows);
        EXPECT_LT(relative_error(actual, wanted), tolerance(rounded));
        // Where the reference meets a tie, one input may round the other way.
        EXPECT_LT(worst_row_error(actual, wanted, count), (rounded ? 8 : 3) * tolerance(rounded));
      }
    }
  }

  void expect_same_first_row(std::span<const int> row_counts) {
    for (const RowRole role : kRoles) {
      const std::vector<float> alone = run(role, 0, 1);
      for (const int rows : row_counts) {
        EXPECT_TRUE(std::equal(alone.begin(), alone.end(), run(role, 0, rows).begin()))
            << shape_.name << ", " << name_of(matrix_->format()) << ", " << rows << " rows";
      }
    }
  }

 private:
  static constexpr float kEpsilon = 0.5F;  // Large, so that leaving it out shows.

  [[nodiscard]] Norm make_norm(const float* weight, const float* bias) const {
    return {.weight = weight, .epsilon = kEpsilon, .centered = shape_.modulated, .bias = bias};
  }

  // What the reference multiplies by. Bands must be in formats that k8 holds.
  static MatrixSource joined(const std::vector<MatrixSource>& bands) {
    MatrixSource whole = bands.front();
    for (const MatrixSource& band : std::span(bands).subspan(1)) {
      whole.parts.insert(whole.parts.end(), band.parts.begin(), band.parts.end());
      whole.format = WeightFormat::k8;
    }
    return whole;
  }

  static std::span<const float> rows_of(std::span<const float> values, size_t columns, int first,
                                        int count) {
    return values.subspan(first * columns, count * columns);
  }

  DeviceArray<float> upload_unless_empty(std::span<const float> values) {
    return values.empty() ? DeviceArray<float>() : DeviceArray<float>(backend_, values);
  }

  // Rounding to BF16 is a relative error of about 0.0017, and happens to the input, the weights
  // and the output. Rounding the input to 8 bits is about 0.0055. A gate multiplies two results.
  // The k formats round a scale and a minimum too, each two or three times a typical weight.
  // An InputRounding is in the reference too. Leaving it out would be 0.027 in FP8, 0.007 in INT8.
  [[nodiscard]] double tolerance(bool rounded) const {
    const WeightFormat format = source_.format;
    const double factor = source_.gated ? 2 : 1;
    if (rounded) {
      return factor * 0.005;
    }
    // A scale for a whole row is 0.008, and random codes have weights in the padding too.
    if (is_lattice(format)) {
      return factor * 0.013;
    }
    if (backend_.activation_type() == ScalarType::bf16) {
      return factor * (name_of(format).starts_with('k') ? 0.008 : 0.005);
    }
    return factor * (is_plain(format) || format == WeightFormat::fp8 ? 1e-5 : 0.01);
  }

  Backend& backend_;
  LinearShape shape_;
  MatrixSource source_;
  std::unique_ptr<Matrix> matrix_;
  std::vector<float> input_;
  std::vector<float> residual_;
  std::vector<float> norm_;
  std::vector<float> bias_;
  std::vector<float> shifts_;
  std::vector<float> gains_;
};

class LinearTest : public BackendTest {
 protected:
  // Every row of the matrix, through the embedding op.
  std::vector<float> read_back(const Matrix& table) {
    HostBatch host(RowRole::prompt, {{.row_count = table.rows()}}, 1, table.rows());
    for (int32_t token = 0; Row & row : host.rows) {
      row.token = token++;
    }
    const DeviceBatch batch(backend(), host);
    const DeviceTensor output =
        make_poisoned(backend(), backend().activation_type(), table.rows(), table.columns());
    backend().embed({.batch = batch.view(), .table = &table, .output = output.view()});
    return download_tensor(backend(), output.view());
  }

  // The back end must hold what the host packs, bit for bit.
  void expect_resident_rows(const MatrixSource& source) {
    std::vector<float> expected;
    for (int row = 0; row < source.rows(); ++row) {
      for (const float value : reference::resident_row(source, row)) {
        const bool rounds = backend().activation_type() == ScalarType::bf16;
        expected.push_back(rounds ? bf16_to_float(float_to_bf16(value)) : value);
      }
    }
    const auto matrix = backend().load_matrix(source);
    EXPECT_EQ(matrix->bytes(), backend().matrix_bytes(source));
    EXPECT_EQ(read_back(*matrix), expected) << name_of(source.format);
  }
};

TEST_P(LinearTest, MatchesTheReferenceAtRaggedShapes) {
  constexpr std::array kRowCounts = {1, 2, 4, 7, 8, 9, 16, 17, 33, 65, 130, 300};
  for (const LinearShape& shape : kRaggedShapes) {
    for (const WeightFormat format : kFormats) {
      Problem(backend(), shape, format, kRowCounts.back()).expect_reference(kRowCounts, 1024);
    }
  }
}

TEST_P(LinearTest, MatchesTheReferenceAtThe27BShapes) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "matrices of this size take minutes on a CPU";
  }
  constexpr std::array kRowCounts = {1, 5, 16, 40, 520};
  for (const LinearShape& shape : kLargeShapes) {
    const auto row_counts = std::span(kRowCounts).first(shape.float_output ? 2 : kRowCounts.size());
    for (const WeightFormat format : kFormats) {
      Problem(backend(), shape, format, row_counts.back()).expect_reference(row_counts, 47);
    }
  }
}

TEST_P(LinearTest, MatchesTheReferenceWithoutBatchInvariance) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "the CPU has no other kernels for it";
  }
  backend().waive_batch_invariance();
  constexpr std::array kRowCounts = {1, 3, 10, 16, 17, 41, 50, 56, 57, 160, 528};
  for (const LinearShape& shape : kRaggedShapes) {
    for (const WeightFormat format : kFormats) {
      Problem(backend(), shape, format, kRowCounts.back()).expect_reference(kRowCounts, 47);
    }
  }
  for (const LinearShape& shape : kActionShapes) {
    for (const WeightFormat format : {WeightFormat::bf16, WeightFormat::q8}) {
      Problem(backend(), shape, format, kRowCounts.back()).expect_reference(kRowCounts, 47);
    }
  }
  for (const LinearShape& shape : kPolicyShapes) {
    Problem(backend(), shape, WeightFormat::bf16, kRowCounts.back())
        .expect_reference(kRowCounts, 47);
  }
}

TEST_P(LinearTest, ARowDoesNotDependOnItsBatch) {
  constexpr int kRows = 270;
  constexpr std::array<std::pair<int, int>, 7> kParts = {
      {{0, 1}, {269, 1}, {3, 3}, {5, 8}, {9, 15}, {100, 30}, {64, 128}}};
  for (const LinearShape& shape : std::span(kRaggedShapes).last(7)) {
    for (const WeightFormat format : kFormats) {
      Problem problem(backend(), shape, format, kRows);
      for (const RowRole role : kRoles) {
        const std::vector<float> whole = problem.run(role, 0, kRows);
        for (const auto& [first, count] : kParts) {
          const std::vector<float> part = problem.run(role, first, count);
          EXPECT_TRUE(
              std::equal(part.begin(), part.end(), &whole[size_t{1} * first * shape.outputs]))
              << shape.name << ", " << count << " rows from " << first;
        }
      }
    }
  }
}

TEST_P(LinearTest, LatticeWeightsMatchTheReferenceInAnyBatch) {
  constexpr std::array kRowCounts = {1, 8, 9, 33, 70};
  for (const LinearShape& shape : kRaggedShapes) {
    for (const WeightFormat format : kLatticeFormats) {
      Problem problem(backend(), shape, format, kRowCounts.back());
      problem.expect_reference(kRowCounts, 47);
      if (!shape.modulated) {
        problem.expect_same_first_row(kRowCounts);
      }
    }
  }
}

TEST_P(LinearTest, LatticeWeightsMatchTheReferenceAtThe27BShapes) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "matrices of this size take minutes on a CPU";
  }
  constexpr std::array kRowCounts = {1, 20, 100, 300};
  for (const LinearShape& shape : std::span(kLargeShapes).first(4)) {
    for (const WeightFormat format : kLatticeFormats) {
      Problem problem(backend(), shape, format, kRowCounts.back());
      // The bound is near the input's rounding, which fewer outputs would misjudge by a third.
      problem.expect_reference(kRowCounts, 211);
      problem.expect_same_first_row(kRowCounts);
    }
  }
}

TEST_P(LinearTest, ARowOfThe27BDoesNotDependOnItsBatch) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "matrices of this size take minutes on a CPU";
  }
  for (const LinearShape& shape : kLargeShapes) {
    Problem problem(backend(), shape, WeightFormat::q4, 128);
    const std::vector<float> alone = problem.run(RowRole::generated, 0, 1);
    for (const int rows : {2, 4, 16, 20, 50, 128}) {
      const std::vector<float> together = problem.run(RowRole::generated, 0, rows);
      EXPECT_TRUE(std::equal(alone.begin(), alone.end(), together.begin()))
          << shape.name << ", " << rows << " rows";
    }
  }
}

TEST_P(LinearTest, EveryVariantGivesTheSameBits) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "the CPU has no variants";
  }
  int tried = 0;
  for (const LinearShape& shape : {kLargeShapes[0], kLargeShapes[1], kRaggedShapes.back()}) {
    Problem problem(backend(), shape, WeightFormat::q4, 70);
    for (const int rows : {1, 3, 8, 20, 70}) {
      backend().choose_kernels({});
      const std::vector<float> usual = problem.run(RowRole::generated, 0, rows);
      for (const auto& [name, variants] : problem.variants(rows)) {
        for (const std::string& variant : variants) {
          backend().choose_kernels({{name, variant}});
          EXPECT_TRUE(problem.run(RowRole::generated, 0, rows) == usual) << name << ": " << variant;
          ++tried;
        }
      }
    }
  }
  EXPECT_GT(tried, 0);
}

TEST_P(LinearTest, StoredPartsAreQuantisedAsOnTheHost) {
  constexpr int kColumns = 150;
  std::vector<float> floats = random_values(size_t{37} * kColumns, 6, 0.02F);
  floats[5] = 40;  // An outlier.
  std::fill_n(&floats[kColumns], kColumns, 0.0F);
  // One byte in front leaves the values unaligned, as a checkpoint may.
  std::vector<std::byte> halves(1);
  for (const float value : random_values(size_t{45} * kColumns, 7)) {
    const auto bytes = bit_cast<std::array<std::byte, 2>>(float_to_bf16(value));
    halves.insert(halves.end(), bytes.begin(), bytes.end());
  }

  for (const WeightFormat format : {WeightFormat::q4, WeightFormat::q8, WeightFormat::k6,
                                    WeightFormat::bf16, WeightFormat::f32}) {
    expect_resident_rows(
        {.parts =
             {{.rows = 37, .data = floats.data(), .type = ScalarType::f32},
              {.rows = 45, .data = &halves[1], .type = ScalarType::bf16},
              {.rows = 3, .data = &halves[1], .type = ScalarType::f16, .row_order = {7, 2, 30}},
              {.rows = 20, .seed = 8, .deviation = 0.1F, .first_row = 3}},
         .columns = kColumns,
         .format = format,
         .importance = random_values(kColumns, 8, 0.2F, 1)});
  }
}

TEST_P(LinearTest, KeepsEveryStoredType) {
  constexpr int kRows = 72;
  constexpr int kColumns = 256;
  for (const StoredKind& kind : every_stored_kind()) {
    SCOPED_TRACE(kind.name);
    const RandomTensor tensor(kind, kRows, kColumns, 1);
    MatrixSource source = {.parts = {tensor.part()}, .columns = kColumns};
    source.format = stored_format(source);
    expect_resident_rows(source);
    source.format = WeightFormat::q4;
    expect_resident_rows(source);
  }
}

TEST_P(LinearTest, LoadsAThousandPartsInSlabs) {
  constexpr int kColumns = 256;
  const RandomTensor tensor(stored_kind(Encoding::q8_0), 1000, kColumns, 1);
  MatrixSource source = {.columns = kColumns, .format = WeightFormat::q8};
  for (int part = 0; part < 1000; ++part) {
    source.parts.push_back(part % 7 == 0 ? MatrixPart{.rows = 3, .seed = 1, .deviation = 1}
                                         : tensor.part().slice(part, 1));
  }
  expect_resident_rows(source);
}

TEST_P(LinearTest, MultipliesByStoredTypes) {
  constexpr std::array kRowCounts = {1, 3, 16, 30, 70};
  constexpr std::array kShapes = {
      LinearShape{"biased", 75, 768, Epilogue::add, true, true},
      LinearShape{"gated", 64, 256, Epilogue::silu_gate, true},
  };
  for (const StoredKind& kind : every_stored_kind()) {
    for (const LinearShape& shape : kShapes) {
      SCOPED_TRACE(kind.name);
      // Gate and up have scales of their own.
      const RandomTensor first(kind, shape.outputs, shape.columns, 1);
      const RandomTensor second(kind, shape.outputs, shape.columns, 2);
      MatrixSource source = {.parts = {first.part(), second.part()},
                             .columns = shape.columns,
                             .gated = shape.epilogue == Epilogue::silu_gate};
      source.parts.resize(source.gated ? 2 : 1);
      source.format = stored_format(source);
      Problem problem(backend(), shape, {source}, kRowCounts.back());
      problem.expect_reference(kRowCounts, shape.outputs);
      problem.expect_same_first_row(kRowCounts);
    }
  }
}

TEST_P(LinearTest, MultipliesByStoredTypesAtThe27BShapes) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "matrices of this size take minutes on a CPU";
  }
  constexpr std::array kRowCounts = {1, 4, 8, 16, 40, 130};
  for (const Encoding encoding : {Encoding::q4_k, Encoding::q6_k, Encoding::nvfp4, Encoding::fp8}) {
    for (const LinearShape& shape : std::span(kLargeShapes).first(4)) {
      const RandomRows stock(encoding, shape.columns);
      MatrixSource source = random_source(shape, WeightFormat::bf16, 1);
      for (MatrixPart& part : source.parts) {
        part = stock.part(part.rows, part.seed);
      }
      source.format = stored_format(source);
      Problem problem(backend(), shape, {source}, kRowCounts.back());
      problem.expect_reference(kRowCounts, 23);
      problem.expect_same_first_row(kRowCounts);
    }
  }
}

TEST_P(LinearTest, MultipliesByPlainTypesWiderThanBf16) {
  constexpr std::array kRowCounts = {1, 7};
  const LinearShape shape = {"plain", 75, 200};
  std::vector<float> floats;
  std::vector<uint16_t> halves;
  for (int index = 0; index < shape.outputs * shape.columns; ++index) {
    floats.push_back(0.1F * std::sin(static_cast<float>(index * index % 9973)));
    halves.push_back(float_to_f16(floats.back()));
  }
  for (const MatrixPart& part : {MatrixPart{shape.outputs, floats.data(), ScalarType::f32},
                                 MatrixPart{shape.outputs, halves.data(), ScalarType::f16}}) {
    Problem(backend(), shape, stored_bands({.parts = {part}, .columns = shape.columns}), 7)
        .expect_reference(kRowCounts, shape.outputs);
  }
}

TEST_P(LinearTest, MultipliesByBandsOfDifferentFormats) {
  constexpr std::array kRowCounts = {1, 5, 70};
  const LinearShape shape = {"bands", 40 + 24 + 13, 512, Epilogue::add, true, true};
  const RandomTensor query(stored_kind(Encoding::q4_k), 40, shape.columns, 1);
  const RandomTensor key(stored_kind(Encoding::q6_k), 24, shape.columns, 2);
  const RandomTensor value(stored_kind(Encoding::q8_0), 13, shape.columns, 3);
  const std::vector<MatrixSource> bands =
      stored_bands({.parts = {query.part(), key.part(), value.part()}, .columns = shape.columns});
  ASSERT_EQ(bands.size(), 3);
  Problem problem(backend(), shape, bands, kRowCounts.back());
  problem.expect_reference(kRowCounts, shape.outputs);
  problem.expect_same_first_row(kRowCounts);
}

struct RoundedFormat {
  WeightFormat format;
  InputRounding rounding;

  [[nodiscard]] MatrixSource source(const LinearShape& shape) const {
    MatrixSource made = random_source(shape, format, 1);
    made.input_rounding = rounding;
    return made;
  }
};

// The fixed scale is small enough for some inputs to saturate.
constexpr std::array kRoundedFormats = {
    RoundedFormat{WeightFormat::fp8, {.precision = Precision::fp8, .scale = 0.0173F}},
    RoundedFormat{WeightFormat::fp8, {.precision = Precision::fp8, .least_rows = 8}},
    RoundedFormat{WeightFormat::q8, {.precision = Precision::int8}},
    RoundedFormat{WeightFormat::q4, {.precision = Precision::fp8}},
};

TEST_P(LinearTest, RoundsItsInputAsTheReferenceDoes) {
  constexpr std::array kRowCounts = {7, 66};
  for (const LinearShape& shape : kRaggedShapes) {
    for (const RoundedFormat& format : kRoundedFormats) {
      Problem(backend(), shape, {format.source(shape)}, kRowCounts.back())
          .expect_reference(kRowCounts, 40);
    }
  }
}

TEST_P(LinearTest, RoundsItsInputAtThePolicyShapes) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "matrices of this size take minutes on a CPU";
  }
  backend().waive_batch_invariance();
  constexpr std::array kRowCounts = {10, 160, 300, 528};
  for (const LinearShape& shape : kPolicyShapes) {
    for (const RoundedFormat& format : kRoundedFormats) {
      Problem(backend(), shape, {format.source(shape)}, kRowCounts.back())
          .expect_reference(kRowCounts, 13);
    }
  }
}

TEST_P(LinearTest, ARoundedRowDoesNotDependOnItsBatch) {
  const bool is_cpu = GetParam().device == "cpu";
  const std::vector row_counts = is_cpu ? std::vector{9, 70} : std::vector{9, 70, 500, 1500};
  const LinearShape shape = is_cpu ? kRaggedShapes.back() : kLargeShapes[1];
  for (const RoundedFormat& format : kRoundedFormats) {
    if (format.rounding.least_rows == 0) {
      Problem(backend(), shape, {format.source(shape)}, row_counts.back())
          .expect_same_first_row(row_counts);
    }
  }
}

TEST_P(LinearTest, UnpackingAheadOfALongPromptChangesNoBit) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "the CPU unpacks when it loads";
  }
  constexpr int kRows = 1700;
  std::vector<LinearShape> shapes = {kLargeShapes[2], kLargeShapes[3]};
  shapes.insert(shapes.end(), kRaggedShapes.begin(), kRaggedShapes.end());
  for (const LinearShape& shape : shapes) {
    Problem problem(backend(), shape, {kRoundedFormats.back().source(shape)}, kRows);
    std::vector<float> halves = problem.run(RowRole::prompt, 0, kRows / 2);
    std::ranges::copy(problem.run(RowRole::prompt, kRows / 2, kRows / 2),
                      std::back_inserter(halves));
    EXPECT_TRUE(problem.run(RowRole::prompt, 0, kRows) == halves) << shape.name;
  }
}

TEST_P(LinearTest, RoundsWholeRowsOfWeightsClosely) {
  const LinearShape shape = {"whole rows", 70, 1000};
  for (const RoundedFormat& format : std::span(kRoundedFormats).subspan(1, 2)) {
    const MatrixSource source = format.source(shape);
    expect_resident_rows(source);
    std::vector<float> stored(shape.columns);
    source.read_row(3, stored);
    EXPECT_LT(relative_error(reference::resident_row(source, 3), stored),
              format.format == WeightFormat::fp8 ? 0.03 : 0.01);
  }
}

TEST_P(LinearTest, NotesTheLargestInput) {
  const LinearShape shape = {"metered", 40, 300};
  const DeviceArray<float> meter(backend(), 1);
  const RoundedFormat format = {WeightFormat::fp8,
                                {.precision = Precision::fp8, .largest_seen = meter.data()}};
  const auto matrix = backend().load_matrix(format.source(shape));
  backend().reserve_scratch({.limits = {.prompt_rows = 5}, .widest_input = shape.columns});
  const auto largest_after = [&](float outlier) {
    std::vector<float> values = random_values(size_t{5} * shape.columns, 1);
    values[1100] = outlier;
    const DeviceTensor input = make_activations(backend(), shape.columns, values);
    const DeviceTensor output(backend(), backend().activation_type(), 5, shape.outputs);
    backend().linear({.input = input.view(), .weight = matrix.get(), .output = output.view()});
    return meter.download(1).front();
  };
  EXPECT_EQ(largest_after(-24), 24);
  EXPECT_EQ(largest_after(12), 24);
  EXPECT_TRUE(std::isnan(largest_after(NAN)));
}

TEST_P(LinearTest, SelectsTheOutputRows) {
  constexpr int kColumns = 77;
  const std::vector<float> values = random_values(size_t{9} * kColumns, 9);
  const HostBatch host(RowRole::prompt, {{.row_count = 4}, {.row_count = 5, .sequence = 1}}, 2, 64);
  const DeviceBatch batch(backend(), host);
  const DeviceTensor input = make_activations(backend(), kColumns, values);
  const DeviceTensor output = make_poisoned(backend(), backend().activation_type(), 2, kColumns);
  backend().select_outputs({.batch = batch.view(), .input = input.view(), .output = output.view()});

  std::vector<float> expected;
  for (const size_t row : {3, 8}) {
    std::copy_n(&values[row * kColumns], kColumns, std::back_inserter(expected));
  }
  EXPECT_EQ(download_tensor(backend(), output.view()), expected);
}

SLOOP_TEST_EVERY_BACKEND(LinearTest);

}  // namespace
}  // namespace sloop::test
