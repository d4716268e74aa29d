#include "ops/draft.h"

#include <vector>

#include "ops/reference/linear.h"
#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

class DraftTest : public BackendTest {
 protected:
  [[nodiscard]] double tolerance() {
    return backend().activation_type() == ScalarType::f32 ? 1e-6 : 4e-3;
  }
};

std::vector<double> row_of(const std::vector<float>& rows, int64_t row, int width) {
  return {rows.begin() + row * width, rows.begin() + (row + 1) * width};
}

TEST_P(DraftTest, CopiesRowsBesideEachOther) {
  constexpr int kWidth = 301;
  const std::vector<float> left = random_values(3L * kWidth, 1);
  const std::vector<float> right = random_values(3L * kWidth, 2);
  const DeviceTensor output = make_poisoned(backend(), backend().activation_type(), 3, 2 * kWidth);
  const DeviceTensor first = make_activations(backend(), kWidth, left);
  const DeviceTensor second = make_activations(backend(), kWidth, right);
  backend().copy_rows({.input = second.view(), .output = output.view(), .first_column = kWidth});
  backend().copy_rows({.input = first.view(), .output = output.view()});

  const std::vector<float> joined = download_tensor(backend(), output.view());
  for (int64_t row = 0; row < 3; ++row) {
    EXPECT_EQ(row_of(joined, 2 * row, kWidth), row_of(left, row, kWidth));
    EXPECT_EQ(row_of(joined, 2 * row + 1, kWidth), row_of(right, row, kWidth));
  }
}

TEST_P(DraftTest, AddsLogits) {
  const DeviceTensor logits(backend(), ScalarType::f32, 2, 3);
  upload_tensor(backend(), logits.view(), std::vector{1.0F, 2.0F, 3.0F, 0.001F, -2.0F, 1000.0F});
  backend().copy_rows(
      {.input = logits.view().slice_rows(1, 1), .output = logits.view(), .adds = true});
  EXPECT_EQ(download_tensor(backend(), logits.view().first_rows(1)),
            (std::vector{1.0F + 0.001F, 0.0F, 1003.0F}));
}

TEST_P(DraftTest, JoinsEachTokenToTheStateThatPredictedIt) {
  for (const int width : {77, 5120}) {
    const std::vector<float> embeddings = random_values(6L * width, 1);
    const std::vector<float> earlier = random_values(6L * width, 2, 3);
    const std::vector<float> hidden = random_values(6L * width, 3, 0.5F);
    const std::vector<float> weights = random_values(3L * width, 4, 0.3F, 1);
    const DeviceArray<float> device_weights(backend(), weights);
    const auto norm = [&](const float* all, int64_t index) {
      return Norm{all + index * width, 0.1F * static_cast<float>(1 + index)};
    };
    const DeviceTensor embedding_rows = make_activations(backend(), width, embeddings);
    const DeviceTensor earlier_rows = make_activations(backend(), width, earlier);
    const DeviceTensor hidden_rows = make_activations(backend(), width, hidden);
    const DeviceTensor output = make_poisoned(backend(), backend().activation_type(), 6, 2 * width);
    const DeviceArray<float> carried(backend(), 3L * width);
    const DeviceBatch batch(backend(), {RowRole::generated,
                                        {{.row_count = 3, .sequence = 2, .cached_tokens = 9},
                                         {.row_count = 1, .sequence = 0, .cached_tokens = 0},
                                         {.row_count = 2, .sequence = 1, .cached_tokens = 1}},
                                        3,
                                        kPageTokens});
    const auto expect_joined = [&](const float* from,
                                   const std::vector<std::vector<double>>& states) {
      backend().join_hidden({.batch = batch.view(),
                             .embeddings = embedding_rows.view(),
                             .hidden = hidden_rows.view(),
                             .carried = from,
                             .embedding_norm = norm(device_weights.data(), 0),
                             .final_norm = norm(device_weights.data(), 1),
                             .hidden_norm = norm(device_weights.data(), 2),
                             .output = output.view()});
      std::vector<float> expected;
      for (int row = 0; row < 6; ++row) {
        std::vector<double> embedding = row_of(embeddings, row, width);
        std::vector<double> state = states[row];
        reference::normalize(norm(weights.data(), 0), embedding);
        reference::normalize(norm(weights.data(), 1), state);
        reference::normalize(norm(weights.data(), 2), state);
        expected.insert(expected.end(), embedding.begin(), embedding.end());
        expected.insert(expected.end(), state.begin(), state.end());
      }
      EXPECT_LT(worst_row_error(download_tensor(backend(), output.view()), expected, 2 * width),
                tolerance());
    };
    const auto own = [&](int row) { return row_of(hidden, row, width); };
    const auto old = [&](int row) { return row_of(earlier, row, width); };
    const std::vector<double> none(width);

    expect_joined(nullptr, {own(0), own(1), own(2), own(3), own(4), own(5)});
    backend().carry_hidden({batch.view(), nullptr, earlier_rows.view(), carried.data()});
    expect_joined(carried.data(), {old(2), own(0), own(1), none, old(5), own(4)});
    const DeviceArray<int32_t> kept(backend(), std::vector{2, 1, 1});
    backend().carry_hidden({batch.view(), kept.data(), earlier_rows.view(), carried.data()});
    expect_joined(carried.data(), {old(1), own(0), own(1), none, old(4), own(4)});
  }
}

TEST_P(DraftTest, StagesDrafts) {
  HostBatch host(RowRole::generated,
                 {{.row_count = 4, .sequence = 2, .cached_tokens = 9},
                  {.row_count = 4, .sequence = 0, .cached_tokens = 30},
                  {.row_count = 2, .sequence = 1, .cached_tokens = 5}},
                 3, kPageTokens);
  for (Row& row : host.rows) {
    row.token = 100 + row.positions[0];
  }
  const DeviceBatch batch(backend(), host);
  const DeviceArray<Row> rows(backend(), host.rows);
  const DeviceArray<int32_t> drafts(backend(), std::vector{11, 21, 12, 22});
  const DeviceArray<Row> new_rows(backend(), 4);
  const DeviceArray<Segment> new_segments(backend(), 2);
  const DeviceArray<int32_t> new_output_rows(backend(), 4);
  backend().stage_drafts({.batch = batch.view(),
                          .rows = rows.data(),
                          .segments = 2,
                          .drafts = drafts.data(),
                          .chosen = 2,
                          .first_row = 2,
                          .row_count = 2,
                          .filler = 7,
                          .mask = Mask::bidirectional,
                          .new_rows = new_rows.data(),
                          .new_segments = new_segments.data(),
                          .new_output_rows = new_output_rows.data()});

  std::vector<int> seen;
  for (const Row& row : rows.download(10)) {
    seen.push_back(row.token);
  }
  EXPECT_EQ(seen, (std::vector{109, 11, 12, 112, 130, 21, 22, 133, 105, 106}));
  seen.clear();
  for (const Row& row : new_rows.download(4)) {
    seen.insert(seen.end(), {row.token, row.segment, row.positions[2]});
  }
  EXPECT_EQ(seen, (std::vector{12, 0, 11, 7, 0, 12, 22, 1, 32, 7, 1, 33}));
  seen.clear();
  for (const Segment& segment : new_segments.download(2)) {
    seen.insert(seen.end(),
                {segment.first_row, segment.row_count, segment.sequence, segment.cached_tokens});
    EXPECT_EQ(segment.mask, Mask::bidirectional);
  }
  EXPECT_EQ(seen, (std::vector{0, 2, 2, 11, 2, 2, 0, 32}));
  EXPECT_EQ(new_output_rows.download(4), (std::vector{0, 2, 1, 3}));
}

SLOOP_TEST_EVERY_BACKEND(DraftTest);

}  // namespace
}  // namespace sloop::test
