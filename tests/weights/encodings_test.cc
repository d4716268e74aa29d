// Stored encodings against their formulas, and resident formats against those. GGUF's types are
// held to the gguf package in test_gguf.py.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "tests/weights/stored_tensor.h"
#include "weights/packing.h"
#include "weights/random_rows.h"

namespace sloop::test {
namespace {

using testing::ElementsAre;
using Values = std::vector<float>;

constexpr int kRows = 72;
constexpr int kColumns = 512;

Values stored_values(const MatrixSource& source) {
  Values values(size_t{1} * source.rows() * source.columns);
  for (int row = 0; row < source.rows(); ++row) {
    source.read_row(row, std::span(values).subspan(size_t{1} * row * source.columns));
  }
  return values;
}

std::vector<std::byte> packed_rows(const MatrixSource& source) {
  const RowPacker packer(source);
  std::vector<std::byte> bytes(packer.row_bytes() * source.rows());
  packer.pack(0, source.rows(), bytes.data());
  return bytes;
}

// As a package would give the source back.
MatrixSource repackaged(const MatrixSource& source, const std::vector<std::byte>& packed) {
  return {.parts = {{.rows = source.rows(),
                     .data = packed.data(),
                     .encoding = Encoding::packed,
                     .packed_format = source.format}},
          .columns = source.columns,
          .format = source.format};
}

// NVFP4's three factors are the same in fp4, but are multiplied in another order.
void expect_kept(const MatrixSource& source) {
  const Values stored = stored_values(source);
  const Values resident = stored_values(repackaged(source, packed_rows(source)));
  const float slack = source.parts[0].encoding == Encoding::nvfp4 ? 0x1p-22F : 0;
  for (size_t index = 0; index < stored.size(); ++index) {
    ASSERT_LE(std::abs(resident[index] - stored[index]), slack * std::abs(stored[index]))
        << name_of(source.format) << ", weight " << index;
  }
}

std::vector<int> reversed_runs(int count, int length) {
  std::vector<int> order(count);
  for (int index = 0; index < count; ++index) {
    order[index] = count - length - index / length * length + index % length;
  }
  return order;
}

TEST(Encodings, FollowTheirPublishedFormulas) {
  for (const StoredKind& kind : every_stored_kind()) {
    if (!find_block_type(kind.encoding)) {
      const RandomTensor tensor(kind, kRows, kColumns, 1);
      EXPECT_EQ(stored_values({.parts = {tensor.part()}, .columns = kColumns}), tensor.values())
          << kind.name;
    }
  }
}

TEST(Encodings, AreKeptByEveryFormatThatHoldsThem) {
  for (const StoredKind& kind : every_stored_kind()) {
    SCOPED_TRACE(kind.name);
    const RandomTensor tensor(kind, kRows, kColumns, 2);
    MatrixSource source = {.parts = {tensor.part()}, .columns = kColumns};
    EXPECT_EQ(name_of(stored_format(source)), name_of(kind.format));
    for (int index = 0; index <= static_cast<int>(WeightFormat::fp8); ++index) {
      source.format = static_cast<WeightFormat>(index);
      if (holds(source.format, tensor.part(), kColumns)) {
        expect_kept(source);
      }
    }
  }
}

TEST(Encodings, AreKeptInRowsThatEndInsideABlock) {
  constexpr int kOddColumns = 96;
  for (const Encoding encoding : {Encoding::q4_0, Encoding::q5_0, Encoding::q5_1, Encoding::q8_0,
                                  Encoding::mxfp4, Encoding::nvfp4, Encoding::gptq}) {
    const RandomTensor tensor(stored_kind(encoding), 8, kOddColumns, 3);
    MatrixSource source = {.parts = {tensor.part()}, .columns = kOddColumns};
    source.format = stored_format(source);
    expect_kept(source);
  }
}

TEST(Encodings, FollowOrdersOfRowsAndColumns) {
  for (const StoredKind& kind : every_stored_kind()) {
    SCOPED_TRACE(kind.name);
    const RandomTensor tensor(kind, 96, kColumns, 4);
    const Values as_stored = stored_values({.parts = {tensor.part()}, .columns = kColumns});
    MatrixPart part = tensor.part().slice(32, 64);
    part.row_order = reversed_runs(64, 32);
    part.column_order = reversed_runs(kColumns, 128);
    MatrixSource source = {.parts = {part}, .columns = kColumns};

    Values expected;
    for (const int row : part.row_order) {
      for (const int column : part.column_order) {
        expected.push_back(as_stored[(32 + row) * kColumns + column]);
      }
    }
    EXPECT_EQ(stored_values(source), expected);
    source.format = stored_format(source);
    ASSERT_EQ(source.format, kind.format);
    expect_kept(source);
    source.parts[0].column_order = reversed_runs(kColumns, 16);
    source.format = stored_format(source);
    EXPECT_EQ(source.format, WeightFormat::f32);
    expect_kept(source);
  }
}

TEST(Packages, PassThroughAsTheyAre) {
  for (const WeightFormat format :
       {WeightFormat::q4, WeightFormat::q8, WeightFormat::k6, WeightFormat::bf16}) {
    const MatrixSource source = {
        .parts = {{.rows = 5, .seed = 1, .deviation = 1}}, .columns = 100, .format = format};
    const std::vector<std::byte> packed = packed_rows(source);
    EXPECT_EQ(stored_format(repackaged(source, packed)), format);
    EXPECT_EQ(packed_rows(repackaged(source, packed)), packed);
  }
}

TEST(StoredFormats, MixedPartsMakeBandsOrShareAWiderFormat) {
  const RandomTensor four(stored_kind(Encoding::q4_k), 16, kColumns, 1);
  const RandomTensor six(stored_kind(Encoding::q6_k), 16, kColumns, 2);
  const RandomTensor eight(stored_kind(Encoding::q8_0), 16, kColumns, 3);
  const MatrixPart plain = {.rows = 3, .seed = 1, .deviation = 1};
  const auto bands_of = [](std::vector<MatrixPart> parts) {
    std::vector<std::string> bands;
    for (const MatrixSource& band :
         stored_bands({.parts = std::move(parts), .columns = kColumns})) {
      bands.push_back(fmt::format("{} {}", band.rows(), name_of(band.format)));
    }
    return bands;
  };
  EXPECT_THAT(bands_of({four.part(), four.part(), six.part(), plain, plain}),
              ElementsAre("32 k4", "16 k6", "6 bf16"));
  // No band can start at row 3.
  EXPECT_THAT(bands_of({four.part().slice(0, 3), six.part()}), ElementsAre("19 k6"));

  MatrixSource gated = {.parts = {four.part(), eight.part()}, .columns = kColumns, .gated = true};
  gated.format = stored_format(gated);
  EXPECT_EQ(gated.format, WeightFormat::k8);
  expect_kept(gated);
}

TEST(StoredFormats, TilesOfFp8MustStartWhereHeadersDo) {
  const RandomTensor tensor(stored_kind(Encoding::fp8), 96, kColumns, 1);
  const auto format_of = [](std::vector<MatrixPart> parts) {
    return stored_format({.parts = std::move(parts), .columns = kColumns});
  };
  EXPECT_EQ(format_of({tensor.part().slice(32, 64), tensor.part().slice(0, 9)}), WeightFormat::fp8);
  EXPECT_EQ(format_of({tensor.part().slice(8, 64)}), WeightFormat::f32);
  EXPECT_EQ(format_of({tensor.part().slice(0, 8), tensor.part()}), WeightFormat::f32);
}

TEST(StoredFormats, PlainPartsKeepEveryDigit) {
  std::vector<uint16_t> halves(size_t{4} * kColumns);
  for (size_t index = 0; index < halves.size(); ++index) {
    halves[index] = hash_counter(1, index) & 0xbfff;  // Finite as any type.
  }
  const auto part = [&](ScalarType type) {
    return MatrixPart{.rows = 2, .data = halves.data(), .type = type};
  };
  const auto kept_as = [](std::vector<MatrixPart> parts) {
    MatrixSource source = {.parts = std::move(parts), .columns = kColumns};
    source.format = stored_format(source);
    expect_kept(source);
    return name_of(source.format);
  };
  EXPECT_EQ(kept_as({part(ScalarType::bf16)}), "bf16");
  EXPECT_EQ(kept_as({part(ScalarType::f16)}), "f16");
  EXPECT_EQ(kept_as({part(ScalarType::f32)}), "f32");
  EXPECT_EQ(kept_as({part(ScalarType::f16), part(ScalarType::bf16)}), "f32");
}

TEST(StoredFormats, NothingIsRoundedToAFormatWithNoQuantiser) {
  const MatrixSource source = {.parts = {{.rows = 1}}, .columns = 64, .format = WeightFormat::fp4};
  EXPECT_THROW(packed_rows(source), Error);
}

TEST(RandomRows, AreCentredAndKeepProductsAsLargeAsInputs) {
  for (const Encoding encoding : {Encoding::q4_k, Encoding::q6_k, Encoding::q5_0, Encoding::q8_0,
                                  Encoding::nvfp4, Encoding::fp8}) {
    const RandomRows stock(encoding, kColumns);
    const Values values = stored_values({.parts = {stock.part(256, 30)}, .columns = kColumns});
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / (256 * kColumns);
    EXPECT_NEAR(squares / 256, 1, 0.1) << static_cast<int>(encoding);
    EXPECT_NEAR(mean * std::sqrt(kColumns), 0, 0.1) << static_cast<int>(encoding);
  }
}

TEST(K6, MissesByLessThanAPlainGridOfSixBits) {
  const MatrixSource source = {.parts = {{.rows = 16, .seed = 1, .deviation = 0.02F}},
                               .columns = 512,
                               .format = WeightFormat::k6};
  const Values values = stored_values(source);
  const Values rounded = stored_values(repackaged(source, packed_rows(source)));
  double error = 0;
  double plain_error = 0;
  for (size_t index = 0; index < values.size(); ++index) {
    const auto run = std::span(values).subspan(index / kRunColumns * kRunColumns, kRunColumns);
    const double step = std::max(std::ranges::max(run), -std::ranges::min(run)) / 31.0;
    error += std::pow(rounded[index] - values[index], 2);
    plain_error += std::pow(std::round(values[index] / step) * step - values[index], 2);
  }
  EXPECT_LT(error, plain_error);
}

TEST(F16, EveryFiniteValueSurvivesAndTiesGoToEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float value = f16_to_float(bits);
    ASSERT_EQ(float_to_f16(-value), bits | kF16Sign);
    ASSERT_EQ(float_to_f16((value + f16_to_float(bits + 1)) / 2), bits + bits % 2);
  }
}

}  // namespace
}  // namespace sloop::test
