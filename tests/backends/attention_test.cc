#include "ops/reference/attention.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ops/kv_int4.h"
#include "tests/backends/attention_shapes.h"
#include "tests/backends/backend_test.h"

namespace sloop::test {
namespace {

// Rows of one sequence: cache indices [first, first + count).
Segment tokens(int sequence, int first, int count, Mask mask = Mask::causal) {
  return {.row_count = count, .sequence = sequence, .cached_tokens = first, .mask = mask};
}

// One layer on a back end and in the reference, fed the same batches. A row's input depends only
// on its sequence and cache index, so the same tokens can be batched in different ways.
class Trial {
 public:
  Trial(Backend& backend, const AttentionShape& shape, KvFormat format, int context = 320,
        int sequences = 4)
      : tolerance(format == KvFormat::bf16 ? 0.012 : (format == KvFormat::int8 ? 0.03 : 0.3)),
        backend_(backend),
        geometry_(shape.geometry),
        context_(context),
        sequences_(sequences),
        layer_(backend, shape, format, sequences * divide_up(context, kPageTokens)) {
    backend.reserve_scratch({.limits = {.prompt_rows = context + 4096,
                                        .generated_rows = sequences * kMaxGeneratedSegmentRows,
                                        .sequences = sequences,
                                        .outputs = sequences,
                                        .context_tokens = context},
                             .attention = {geometry_},
                             .kv_format = format});
  }

  // Returns the back end's output.
  std::vector<float> run(RowRole role, const std::vector<Segment>& segments) {
    const HostBatch batch = make_batch(role, segments);
    return run_on_backend(batch, make_input(batch));
  }

  // Gives the back end only the rows' keys and values, with no query heads.
  void append_only(RowRole role, const std::vector<Segment>& segments) {
    const HostBatch batch = make_batch(role, segments);
    const std::vector<float> input = make_input(batch);
    std::vector<float> values;
    for (auto end = input.begin(); end != input.end();) {
      end += geometry_.input_width();
      values.insert(values.end(), end - 2L * geometry_.kv_width(), end);
    }
    const DeviceBatch device_batch(backend_, batch);
    const DeviceTensor tensor = make_activations(backend_, 2 * geometry_.kv_width(), values);
    Attention op = layer_.op(device_batch.view(), tensor.view(), {});
    op.geometry.query_heads = 0;
    backend_.attention(op);
    backend_.synchronize();
  }

  // Runs both, and compares. A cache that is ever checked must be filled only through here.
  void check(RowRole role, const std::vector<Segment>& segments) {
    const HostBatch batch = make_batch(role, segments);
    const std::vector<float> input = make_input(batch);
    const std::vector<float> output = run_on_backend(batch, input);
    const std::vector<int> rows = rows_to_check(batch);
    const Attention constants = layer_.host_constants();
    const std::vector<float> expected = reference::attention({.batch = batch.view(),
                                                              .geometry = geometry_,
                                                              .input = input,
                                                              .query_norm = constants.query_norm,
                                                              .key_norm = constants.key_norm,
                                                              .value_norm = constants.value_norm,
                                                              .rope = constants.rope,
                                                              .scale = constants.scale * sharpness},
                                                             cache_, rows);
    const size_t width = geometry_.output_width();
    for (size_t index = 0; index < rows.size(); ++index) {
      ASSERT_LT(relative_error(std::span(output).subspan(rows[index] * width, width),
                               std::span(expected).subspan(index * width, width)),
                tolerance)
          << (role == RowRole::prompt ? "prompt" : "generated") << " row " << rows[index] << " of "
          << batch.rows.size() << ", first cache index " << segments[0].cached_tokens;
    }
  }

  double tolerance;
  bool tentative = false;
  // The output is that of a later layer with the same queries, and no keys or values of its own.
  bool borrows = false;
  float sharpness = 1;  // Multiplies the scores.
  int first_position = 0;
  uint64_t seed = 0;
  std::function<void(std::span<float> row, int cache_index)> edit_input;

 private:
  // Every row where the reference is quick. Otherwise both ends of each segment and rows between.
  [[nodiscard]] std::vector<int> rows_to_check(const HostBatch& batch) const {
    constexpr int64_t kProductsPerSegment = 8'000'000;
    std::vector<int> rows;
    for (const Segment& segment : batch.segments) {
      const int64_t products = int64_t{segment.row_count} * geometry_.output_width() *
                               (segment.cached_tokens + segment.row_count);
      const int step = static_cast<int>(products / kProductsPerSegment) | 1;
      for (int row = 0; row < segment.row_count - 1; row += step) {
        rows.push_back(segment.first_row + row);
      }
      rows.push_back(segment.first_row + segment.row_count - 1);
    }
    return rows;
  }

  [[nodiscard]] HostBatch make_batch(RowRole role, const std::vector<Segment>& segments) const {
    HostBatch batch(role, segments, sequences_, context_);
    for (Row& row : batch.rows) {
      const int time = first_position + row.positions[0];
      row.positions = {time, time / 7, time % 11};
    }
    return batch;
  }

  [[nodiscard]] std::vector<float> make_input(const HostBatch& batch) const {
    std::vector<float> input;
    input.reserve(batch.rows.size() * geometry_.input_width());
    for (const Segment& segment : batch.segments) {
      for (int row = 0; row < segment.row_count; ++row) {
        const int index = segment.cached_tokens + row;
        std::vector<float> values =
            random_values(geometry_.input_width(), hash_counter(seed + segment.sequence, index));
        if (edit_input) {
          edit_input(values, index);
        }
        input.insert(input.end(), values.begin(), values.end());
      }
    }
    return input;
  }

  std::vector<float> run_on_backend(const HostBatch& batch, std::span<const float> values) {
    const DeviceBatch device_batch(backend_, batch);
    const DeviceTensor input = make_activations(backend_, geometry_.input_width(), values);
    const DeviceTensor output = make_poisoned(backend_, backend_.activation_type(),
                                              input.view().rows, geometry_.output_width());
    Attention op = layer_.op(device_batch.view(), input.view(), output.view());
    op.scale *= sharpness;
    op.batch.shape.tentative = tentative;
    if (!borrows) {
      backend_.attention(op);
      return download_tensor(backend_, output.view());
    }
    std::vector<float> query_values;
    for (auto row = values.begin(); row != values.end(); row += geometry_.input_width()) {
      query_values.insert(query_values.end(), row, row + geometry_.query_width());
    }
    const DeviceTensor queries = make_activations(backend_, geometry_.query_width(), query_values);
    const DeviceTensor later_output = make_poisoned(backend_, backend_.activation_type(),
                                                    input.view().rows, geometry_.output_width());
    Attention later = op;
    later.geometry.queries_only = true;
    later.input = queries.view();
    later.output = later_output.view();
    backend_.attention(op);  // With no wait between the two, as in a model.
    backend_.attention(later);
    return download_tensor(backend_, later.output);
  }

  Backend& backend_;
  AttentionGeometry geometry_;
  int context_;
  int sequences_;
  AttentionLayer layer_;
  reference::AttentionCache cache_;
};

void for_each_case(std::span<const AttentionShape> shapes,
                   const std::function<void(const AttentionShape&, KvFormat)>& body) {
  for (const AttentionShape& shape : shapes) {
    for (const auto& [format, name] : kKvFormats) {
      SCOPED_TRACE(std::string(shape.name) + ", " + name);
      body(shape, format);
    }
  }
}

// Narrow, so that long sequences stay quick, with one head size of each published kind.
constexpr std::array kNarrowShapes = {
    AttentionShape{"head of 512", {2, 1, 512}, 256, true, true},
    AttentionShape{"head of 256", {3, 1, 256, true}, 32, true},
    AttentionShape{"head of 128, window", {2, 1, 128, false, 150}, 64, true},
    AttentionShape{"head of 64", {6, 2, 64}, 32, false},
};

void check_conversation(Trial& trial) {
  trial.check(RowRole::prompt, {tokens(2, 0, 128), tokens(0, 0, 1), tokens(3, 0, 61)});
  trial.check(RowRole::generated, {tokens(3, 61, 1)});
  trial.check(RowRole::generated, {tokens(0, 1, 1), tokens(1, 0, 1), tokens(2, 128, 1)});
  trial.check(RowRole::generated, {tokens(3, 62, 16), tokens(1, 1, 1), tokens(2, 129, 3)});
  trial.check(RowRole::prompt, {tokens(3, 78, 70), tokens(2, 132, 9)});
  trial.check(RowRole::generated, {tokens(2, 141, 1), tokens(3, 148, 1)});
}

void append(std::vector<float>& whole, std::span<const float> part) {
  whole.insert(whole.end(), part.begin(), part.end());
}

class AttentionTest : public BackendTest {};

TEST_P(AttentionTest, MatchesTheReferenceAtPublishedShapes) {
  for_each_case(kPublishedAttentionShapes, [&](const AttentionShape& shape, KvFormat format) {
    if (format == KvFormat::int4) {
      return;  // The reference is slow at these widths, and narrower layers take the same paths.
    }
    Trial trial(backend(), shape, format);
    check_conversation(trial);
  });
}

TEST_P(AttentionTest, MatchesTheReferenceAtRaggedShapes) {
  for_each_case(kRaggedAttentionShapes, [&](const AttentionShape& shape, KvFormat format) {
    Trial trial(backend(), shape, format);
    check_conversation(trial);
  });
}

TEST_P(AttentionTest, MatchesTheReferenceOnLongSequences) {
  // A GPU divides keys differently as they grow, and can afford the length that shows it.
  const int length = backend().info().kind == "cpu" ? 1100 : 9300;
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    Trial trial(backend(), shape, format, length + 8);
    trial.check(RowRole::prompt, {tokens(1, 0, 640), tokens(2, 0, 300)});
    trial.check(RowRole::generated, {tokens(2, 300, 1), tokens(1, 640, 1)});
    trial.check(RowRole::prompt, {tokens(1, 641, length - 641)});
    trial.check(RowRole::generated, {tokens(1, length, 1)});
    trial.check(RowRole::generated, {tokens(2, 301, 2), tokens(1, length + 1, 7)});
  });
}

TEST_P(AttentionTest, MatchesTheReferenceOnManySequences) {
  constexpr int kSequences = 140;
  std::vector<Segment> prompts;
  std::vector<Segment> generated;
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    const int length = sequence % 50 == 0 ? 700 : 1 + sequence % 23;
    prompts.push_back(tokens(sequence, 0, length));
    generated.push_back(tokens(sequence, length, 1));
  }
  for_each_case(std::span(kNarrowShapes).last(1),
                [&](const AttentionShape& shape, KvFormat format) {
                  Trial trial(backend(), shape, format, 704, kSequences);
                  trial.check(RowRole::prompt, prompts);
                  trial.check(RowRole::generated, generated);
                });
}

TEST_P(AttentionTest, KeepsSharpScoresAtLargePositions) {
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    if (format == KvFormat::int4) {
      return;  // Its own rounding would hide any fault.
    }
    Trial trial(backend(), shape, format);
    trial.first_position = 1'000'000;
    trial.sharpness = 6;
    trial.tolerance *= 5;
    check_conversation(trial);
  });
}

// Fills whole blocks with what int4 holds exactly, by the plain formula.
void fill_with_int4_levels(std::span<float> channels, uint64_t seed) {
  using kv_int4::kBlockChannels;
  using kv_int4::kGroupChannels;
  for (size_t first = 0; first < channels.size(); first += kBlockChannels) {
    std::array<double, kBlockChannels> turned{};
    for (int index = 0; index < kBlockChannels; ++index) {
      const uint64_t group = hash_counter(seed + 1000, (first + index) / kGroupChannels);
      const bool is_extreme = index % kGroupChannels == static_cast<int>(group % kGroupChannels);
      const int step =
          is_extreme ? 8 : static_cast<int>(hash_counter(seed, first + index) % 16) - 7;
      const double scale = (static_cast<int>(group / 32 % 4) - 1.5) / 1024;
      turned[index] = scale * step * (128 + step * step);
    }
    for (unsigned channel = 0; channel < kBlockChannels; ++channel) {
      double sum = 0;
      for (unsigned index = 0; index < kBlockChannels; ++index) {
        sum += std::popcount(channel & index) % 2 == 0 ? turned[index] : -turned[index];
      }
      const auto value =
          static_cast<float>((kv_int4::kFlips >> channel & 1) != 0 ? -sum / 8 : sum / 8);
      channels[first + channel] = bf16_to_float(float_to_bf16(value));
    }
  }
}

// Random inputs allow int4 an error in which a wrong level or scale could hide.
TEST_P(AttentionTest, Int4LosesNothingOfHeadsThatLieOnItsLevels) {
  for (const int head_size : {64, 128, 256, 512}) {
    SCOPED_TRACE(head_size);
    const AttentionGeometry geometry{4, head_size == 64 ? 2 : 1, head_size, head_size == 128};
    Trial trial(backend(), {"", geometry}, KvFormat::int4);
    trial.tolerance = 0.015;
    trial.edit_input = [&](std::span<float> row, int cache_index) {
      fill_with_int4_levels(row.subspan(geometry.query_width()), cache_index);
    };
    check_conversation(trial);
  }
}

TEST_P(AttentionTest, Int4HoldsHeadsOfZeros) {
  Trial trial(backend(), {"", {2, 1, 64}}, KvFormat::int4);
  trial.edit_input = [](std::span<float> row, int /*cache_index*/) {
    std::ranges::fill(row, 0.0F);
  };
  for (const auto& [role, segment] : {std::pair{RowRole::prompt, tokens(0, 0, 3)},
                                      std::pair{RowRole::generated, tokens(0, 3, 1)}}) {
    EXPECT_EQ(trial.run(role, {segment}), std::vector<float>(size_t{128} * segment.row_count));
  }
}

TEST_P(AttentionTest, QueriesAloneSeeWhatTheCachesOwnLayerSees) {
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    Trial owner(backend(), shape, format);
    Trial borrower(backend(), shape, format);
    borrower.borrows = true;
    const auto expect_same = [&](RowRole role, const std::vector<Segment>& segments) {
      EXPECT_TRUE(borrower.run(role, segments) == owner.run(role, segments))
          << "after " << segments[0].cached_tokens;
    };
    expect_same(RowRole::prompt, {tokens(1, 0, 190), tokens(0, 0, 5)});
    expect_same(RowRole::generated, {tokens(1, 190, 1), tokens(2, 0, 1)});
    owner.tentative = borrower.tentative = true;
    expect_same(RowRole::generated, {tokens(1, 191, 9), tokens(0, 5, 2)});
    owner.tentative = borrower.tentative = false;
    owner.seed = borrower.seed = 100;
    expect_same(RowRole::generated, {tokens(1, 192, 1)});
    expect_same(RowRole::prompt, {tokens(1, 193, 20)});
  });
}

// Zero queries weigh all visible keys alike, and the values count them: one key too many or too
// few changes a channel by a third or more.
TEST_P(AttentionTest, SeesExactlyTheKeysThatMaskAndWindowAllow) {
  for (const auto& [window, hides_first_key] : std::vector<std::pair<int, bool>>{
           {0, false}, {1, false}, {2, false}, {64, false}, {77, false}, {0, true}, {64, true}}) {
    SCOPED_TRACE("window " + std::to_string(window));
    const AttentionGeometry geometry{2, 1, 128, false, window, hides_first_key};
    for (const Mask mask : {Mask::causal, Mask::bidirectional}) {
      Trial trial(backend(), {"", geometry}, KvFormat::bf16);
      trial.edit_input = [&](std::span<float> row, int cache_index) {
        std::ranges::fill(row, 0.0F);
        row.last(geometry.head_size)[cache_index % geometry.head_size] = 1;
      };
      trial.check(RowRole::prompt, {tokens(0, 0, 187, mask), tokens(1, 0, 64)});
      trial.check(RowRole::generated, {tokens(0, 187, 9, mask), tokens(1, 64, 2)});
      trial.check(RowRole::generated, {tokens(0, 196, 1, mask), tokens(1, 66, 1)});
      trial.check(RowRole::prompt, {tokens(1, 67, 5), tokens(0, 197, 100, mask)});
      trial.check(RowRole::generated, {tokens(2, 0, 3, mask), tokens(3, 0, 1)});
      trial.check(RowRole::generated, {tokens(3, 1, 1)});
    }
  }
}

TEST_P(AttentionTest, ForgetsRejectedDraftsAndEarlierSequences) {
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    Trial trial(backend(), shape, format);
    trial.check(RowRole::prompt, {tokens(0, 0, 60)});
    trial.check(RowRole::generated, {tokens(0, 60, 8)});
    trial.seed = 100;
    trial.check(RowRole::generated, {tokens(0, 62, 1)});
    trial.check(RowRole::prompt, {tokens(0, 0, 20)});
  });
}

TEST_P(AttentionTest, AppendsWithoutQueries) {
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    Trial whole(backend(), shape, format);
    Trial appended(backend(), shape, format);
    for (const auto& [role, segment] : {std::pair{RowRole::prompt, tokens(1, 0, 70)},
                                        std::pair{RowRole::generated, tokens(1, 70, 3)}}) {
      whole.run(role, {segment});
      appended.append_only(role, {segment});
    }
    EXPECT_TRUE(appended.run(RowRole::generated, {tokens(1, 73, 2)}) ==
                whole.run(RowRole::generated, {tokens(1, 73, 2)}));
  });
}

constexpr std::array kEncoderShapes = {
    AttentionShape{"head of 32", {3, 3, 32}}, AttentionShape{"head of 64", {2, 2, 64}},
    AttentionShape{"head of 72", {2, 2, 72}, 36}, AttentionShape{"head of 80", {2, 2, 80}, 40},
    AttentionShape{"head of 128", {2, 1, 128}, 64}};

TEST_P(AttentionTest, SeesWholeSegmentsAloneOrPacked) {
  constexpr Mask kWhole = Mask::bidirectional;
  for (const AttentionShape& shape : kEncoderShapes) {
    SCOPED_TRACE(shape.name);
    Trial trial(backend(), shape, KvFormat::bf16);
    const std::vector<Segment> pack = {tokens(0, 0, 1, kWhole), tokens(1, 0, 300, kWhole),
                                       tokens(2, 0, 64, kWhole), tokens(3, 0, 71, kWhole)};
    trial.check(RowRole::prompt, pack);
    const std::vector<float> packed = trial.run(RowRole::prompt, pack);
    const std::vector<float> alone = trial.run(RowRole::prompt, {pack.back()});
    EXPECT_TRUE(std::ranges::equal(alone, std::span(packed).last(alone.size())));
  }
}

TEST_P(AttentionTest, AttendsAcrossToWhatWasAppended) {
  for (const AttentionShape& shape : kEncoderShapes) {
    SCOPED_TRACE(shape.name);
    const std::vector<Segment> keys = {tokens(0, 0, 150), tokens(2, 0, 64), tokens(1, 0, 3)};
    const std::vector<Segment> queries = {tokens(2, 64, 1, Mask::cached),
                                          tokens(0, 150, 140, Mask::cached),
                                          tokens(1, 3, 4, Mask::cached)};
    Trial whole(backend(), shape, KvFormat::bf16);
    whole.check(RowRole::prompt, keys);
    whole.check(RowRole::prompt, queries);
    Trial appended(backend(), shape, KvFormat::bf16);
    appended.append_only(RowRole::prompt, keys);
    EXPECT_TRUE(appended.run(RowRole::prompt, queries) == whole.run(RowRole::prompt, queries));
  }
}

constexpr std::array kActionHeads = {
    AttentionShape{"pi0.5", {8, 1, 256}, 128}, AttentionShape{"SmolVLA", {15, 5, 64}, 32},
    AttentionShape{"GR00T", {32, 32, 48}}, AttentionShape{"partly rotated", {4, 2, 120}, 24}};

TEST_P(AttentionTest, MatchesTheReferenceWithoutBatchInvariance) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "the CPU has no other kernels for it";
  }
  backend().waive_batch_invariance();
  for (const AttentionShape& shape : kActionHeads) {
    for (const int prefix : {3, 130, 430, 960}) {
      SCOPED_TRACE(std::string(shape.name) + " after " + std::to_string(prefix));
      Trial trial(backend(), shape, KvFormat::bf16, prefix + 64);
      trial.check(RowRole::prompt, {tokens(1, 0, prefix, Mask::bidirectional)});
      for (const int rows : {64, 50, 41, 1, 10}) {
        trial.tentative = rows == 50 || rows == 1;
        for (const Mask mask : {Mask::cached, Mask::causal, Mask::bidirectional}) {
          ++trial.seed;
          trial.check(RowRole::prompt, {tokens(1, prefix, rows, mask)});
        }
      }
      // Other kernels read what those rows appended.
      trial.check(RowRole::prompt, {tokens(1, prefix + 10, 70, Mask::cached)});
      trial.check(RowRole::generated, {tokens(1, prefix + 10, 1)});
    }
  }
}

TEST_P(AttentionTest, PromptIsTheSameWholeOrCutAndAloneOrAmongOthers) {
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    const size_t width = shape.geometry.output_width();
    Trial whole(backend(), shape, format);
    const std::vector<float> expected = whole.run(RowRole::prompt, {tokens(1, 0, 300)});

    Trial cut(backend(), shape, format);
    std::vector<float> actual = cut.run(RowRole::prompt, {tokens(1, 0, 64)});
    const std::vector<float> shared =
        cut.run(RowRole::prompt, {tokens(0, 0, 13), tokens(1, 64, 192), tokens(2, 0, 70)});
    append(actual, std::span(shared).subspan(13 * width, 192 * width));
    append(actual, cut.run(RowRole::prompt, {tokens(1, 256, 44)}));
    EXPECT_TRUE(actual == expected);
  });
}

constexpr std::array kHeadsToExpand = {
    AttentionShape{"heads of 256", {6, 2, 256, true}, 32, true},
    AttentionShape{"heads of 80", {3, 3, 80}, 40},
    AttentionShape{"head of 64", {2, 1, 64}, 32},
};

TEST_P(AttentionTest, ExpandingAheadOfALongPromptChangesNoBit) {
  if (GetParam().device == "cpu") {
    GTEST_SKIP() << "the CPU reads the cache in only one way";
  }
  constexpr int kCached = 192;
  constexpr int kRows = 2100;
  for_each_case(kHeadsToExpand, [&](const AttentionShape& shape, KvFormat format) {
    const auto run_last = [&](const std::vector<Segment>& segments) {
      Trial trial(backend(), shape, format, kCached + kRows);
      trial.run(RowRole::prompt, {tokens(1, 0, kCached)});
      std::vector<float> output = trial.run(RowRole::prompt, segments);
      output.resize(size_t{kRows} * shape.geometry.output_width());
      return output;
    };
    // Only a sequence that is alone is expanded.
    EXPECT_TRUE(run_last({tokens(1, kCached, kRows)}) ==
                run_last({tokens(1, kCached, kRows), tokens(0, 0, 5)}));
  });
}

TEST_P(AttentionTest, GeneratedRowsAreTheSameSinglyOrTogether) {
  const int longest = backend().info().kind == "cpu" ? 506 : 9082;
  for_each_case(kNarrowShapes, [&](const AttentionShape& shape, KvFormat format) {
    for (const int length : {57, longest}) {
      const size_t width = shape.geometry.output_width();
      constexpr int kRows = kMaxGeneratedSegmentRows;
      constexpr int kSequences = 11;
      Trial trial(backend(), shape, format, length + kRows, kSequences);
      trial.run(RowRole::prompt, {tokens(1, 0, length)});
      trial.run(RowRole::prompt, {tokens(0, 0, 30)});

      std::vector<float> alone;
      std::vector<float> among_others;
      for (int row = 0; row < kRows; ++row) {
        append(alone, trial.run(RowRole::generated, {tokens(1, length + row, 1)}));
        const std::vector<float> shared =
            trial.run(RowRole::generated,
                      {tokens(0, 30 + row, 1), tokens(2, row, 1), tokens(1, length + row, 1)});
        append(among_others, std::span(shared).last(width));
      }
      EXPECT_TRUE(among_others == alone) << "after " << length;
      EXPECT_TRUE(trial.run(RowRole::generated, {tokens(1, length, kRows)}) == alone)
          << "after " << length;
      // More rows than a GPU takes in one launch.
      std::vector<Segment> crowd;
      for (int sequence = 2; sequence < kSequences; ++sequence) {
        crowd.push_back(tokens(sequence, 0, 14));
      }
      crowd.push_back(tokens(1, length, 11));
      EXPECT_TRUE(std::ranges::equal(
          std::span<const float>(trial.run(RowRole::generated, crowd)).last(11 * width),
          std::span(alone).first(11 * width)))
          << "after " << length;
    }
  });
}

SLOOP_TEST_EVERY_BACKEND(AttentionTest);

}  // namespace
}  // namespace sloop::test
