#include <array>
#include <deque>

#include "engine/measure/bench.h"
#include "engine/measure/logits.h"
#include "tests/backends/backend_test.h"
#include "tests/engine/tiny_engine.h"

namespace sloop::test {
namespace {

using Logits = std::vector<float>;

class RunnerTest : public BackendTest {};
SLOOP_TEST_EVERY_BACKEND(RunnerTest);

Logits all_logits(Runner& runner, const Tokens& tokens, int decode_last) {
  Logits all;
  compute_logits(runner, tokens, {}, decode_last, [&](std::span<const float> rows) {
    all.insert(all.end(), rows.begin(), rows.end());
  });
  return all;
}

// Runs the texts side by side: all but their last `steps` tokens in one prompt step, then those
// one at a time. Returns each text's logits from the end of its prompt on.
std::vector<Logits> run_together(Runner& runner, const std::vector<Tokens>& texts, int steps) {
  std::deque<Sequence> sequences;
  for (size_t index = 0; index < texts.size(); ++index) {
    sequences.emplace_back(runner);
  }
  std::vector<Logits> results(texts.size());
  for (int left = steps; left >= 0; --left) {
    std::vector<Feed> feeds;
    for (size_t index = 0; index < texts.size(); ++index) {
      const auto known = std::span(texts[index]).first(texts[index].size() - left);
      feeds.push_back({&sequences[index], known.subspan(sequences[index].length()), 1});
    }
    const Logits logits =
        runner.logits(left == steps ? RowRole::prompt : RowRole::generated, feeds);
    for (size_t index = 0; index < texts.size(); ++index) {
      const auto row = std::span(logits).subspan(index * kTinyVocabulary, kTinyVocabulary);
      results[index].insert(results[index].end(), row.begin(), row.end());
    }
  }
  return results;
}

TEST_P(RunnerTest, ASequenceGetsTheSameBitsAloneAndInABatch) {
  std::vector<Tokens> texts;
  for (const int length : {7, 66, 131, 20, 9, 70, 12, 8, 10, 11}) {
    texts.push_back(random_tokens(length, length));
  }
  for (const WeightFormat format : {WeightFormat::q4, WeightFormat::q8, WeightFormat::bf16}) {
    TinyEngine engine(backend(), tiny_config("qwen3_5"), {.sequences = 10}, format);
    const std::vector<Logits> together = run_together(engine.runner, texts, 6);
    for (size_t index = 0; index < texts.size(); ++index) {
      EXPECT_TRUE(run_together(engine.runner, {texts[index]}, 6)[0] == together[index])
          << "text " << index << " at " << bits_per_weight(format) << " bits";
    }
  }
}

TEST_P(RunnerTest, ChunkSizeAndGraphModeChangeNoBits) {
  const Tokens tokens = random_tokens(270, 1);
  const auto run = [&](int rows, GraphMode mode) {
    TinyEngine engine(backend(), tiny_config("qwen3_5"),
                      {.prompt_rows = rows, .outputs = rows, .graph_mode = mode});
    return all_logits(engine.runner, tokens, 20);
  };
  const Logits expected = run(256, GraphMode::off);
  EXPECT_TRUE(run(256, GraphMode::decode) == expected);
  EXPECT_TRUE(run(64, GraphMode::off) == expected);
  EXPECT_TRUE(run(64, GraphMode::full) == expected);
}

// On Hopper a long step unpacks the weights and expands the cache ahead, and a short one does not.
TEST_P(RunnerTest, ALongStepInFp8OverARoundedCacheChangesNoBits) {
  constexpr int kTokens = 1600;
  const Tokens tokens = random_tokens(kTokens, 1);
  const TemporaryFolder folder;
  const std::string config = tiny_config("qwen3_5_moe", R"(
      "hidden_size": 64, "max_position_embeddings": 2048, "num_experts": 5,
      "num_experts_per_tok": 2, "moe_intermediate_size": 16,
      "shared_expert_intermediate_size": 32)");
  const auto last_logits = [&](int rows) {
    Model model(backend(), {.source = folder.write("config.json", config),
                            .random_weights = true,
                            .format = WeightFormat::q4,
                            .fp8_prefill = true});
    Runner runner(model, plan_memory(model, {.prompt_rows = rows, .kv_format = KvFormat::int8}));
    Sequence sequence(runner);
    Logits logits;
    while (sequence.length() < kTokens) {
      const Feed feed = {&sequence, std::span(tokens).subspan(sequence.length(), rows), 1};
      logits = runner.logits(RowRole::prompt, {&feed, 1});
    }
    return logits;
  };
  EXPECT_TRUE(last_logits(kTokens) == last_logits(kTokens / 5));
}

TEST_P(RunnerTest, DecodeAgreesWithPrefillInEveryFamily) {
  const Tokens tokens = random_tokens(80, 2);
  for (const char* family : {"llama", "qwen2", "qwen3", "qwen3_5"}) {
    TinyEngine engine(backend(), tiny_config(family), {.outputs = 512}, WeightFormat::bf16);
    const Logits prefilled = all_logits(engine.runner, tokens, 0);
    ASSERT_EQ(prefilled.size(), tokens.size() * kTinyVocabulary);
    EXPECT_LT(relative_error(all_logits(engine.runner, tokens, 30), prefilled), 0.03) << family;
  }
}

TEST_P(RunnerTest, RandomWeightsKeepLogitsModerateThroughSixtyFourLayers) {
  TinyEngine engine(backend(), tiny_config("qwen3_5", R"("num_hidden_layers": 64)"),
                    {.context_tokens = 64, .outputs = 64});
  double squares = 0;
  const Logits logits = all_logits(engine.runner, random_tokens(12, 3), 2);
  for (const float logit : logits) {
    squares += logit * logit;
  }
  EXPECT_NEAR(squares / logits.size(), 1, 0.3);
}

TEST_P(RunnerTest, AStepThatBreaksALimitChangesNothing) {
  TinyEngine engine(backend(), tiny_config("qwen3_5"),
                    {.context_tokens = 100, .sequences = 2, .kv_pages = 2});
  Sequence first(engine.runner);
  Sequence second(engine.runner);
  const auto error = [&](RowRole role, std::vector<Feed> feeds) {
    return error_of([&] { engine.runner.launch(role, feeds); });
  };
  const Tokens few = random_tokens(3, 1);
  const Tokens many = random_tokens(65, 1);
  const Tokens too_many = random_tokens(101, 1);
  const Tokens foreign = {kTinyVocabulary};
  EXPECT_THAT(error(RowRole::prompt, {{&first, few}, {&second, many}}), mentions("3 more pages"));
  EXPECT_THAT(error(RowRole::prompt, {{&first, too_many}}), mentions("101", "100"));
  EXPECT_THAT(error(RowRole::prompt, {{&first, few}, {&first, few}}), mentions("twice"));
  EXPECT_THAT(error(RowRole::prompt, {{&first, few}, {&second, foreign}}), mentions("id 301"));
  EXPECT_THAT(error(RowRole::generated, {{&first, few}}), mentions("3 rows"));
  EXPECT_THAT(error_of([&] { const Sequence third(engine.runner); }), mentions("2 sequence slots"));
  EXPECT_EQ(first.length(), 0);
  EXPECT_EQ(engine.runner.pool().free_pages(), 2);
}

TEST_P(RunnerTest, ChunksEndOnTheAbsoluteGrid) {
  TinyEngine engine(backend(), tiny_config("llama"), {});
  Sequence sequence(engine.runner);
  const Tokens tokens = random_tokens(10, 1);
  engine.runner.launch(RowRole::prompt, std::array{Feed{&sequence, tokens}});
  EXPECT_EQ(sequence.chunk_size(300, 128), 118);
  EXPECT_EQ(sequence.chunk_size(125, 128), 125);
  EXPECT_EQ(sequence.chunk_size(300, 20), 0);
}

TEST_P(RunnerTest, ProgressRisesToTheTotalAndCanCancelTheLoad) {
  Model model = random_model(backend(), tiny_config("qwen3_5"));
  const MemoryPlan plan = plan_memory(model, {});
  const auto cancel_midway = [](size_t loaded, size_t total) {
    if (loaded > total / 2) {
      fail("cancelled");
    }
  };
  EXPECT_EQ(error_of([&] { const Runner runner(model, plan, cancel_midway); }), "cancelled");

  std::vector<size_t> reports;
  const Runner runner(model, plan, [&](size_t loaded, size_t) { reports.push_back(loaded); });
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), plan.weight_bytes);
}

TEST_P(RunnerTest, OnlyThePromptRecordingUsedLongestAgoMakesRoom) {
  RecordingCache cache(backend(), GraphMode::full);
  DeviceArray<SampleRow> row(backend(), 1);
  DeviceArray<uint32_t> counts(backend(), 1);
  DeviceArray<int32_t> token(backend(), 1);
  const DeviceTensor logits(backend(), ScalarType::f32, 1, 1);
  backend().reserve_scratch({.limits = {.sequences = 1, .outputs = 1}, .vocabulary = 1});
  // The work given with a key runs only if the key has no recording, and counts a token.
  const auto is_recorded = [&](RowRole role, int rows) {
    const uint32_t before = counts.download(1)[0];
    cache.find({.shape = {role, rows}}, [&] {
      backend().sample({logits.view(), row.data(), counts.data(), token.data()});
    })();
    return counts.download(1)[0] == before;
  };
  for (int rows = 0; rows <= static_cast<int>(RecordingCache::kRecentCapacity); ++rows) {
    cache.find({.shape = {RowRole::generated, rows}}, [] {});
    cache.find({.shape = {RowRole::prompt, rows}}, [] {});
    cache.find({.shape = {RowRole::prompt, 0}}, [] {});
  }
  EXPECT_TRUE(is_recorded(RowRole::generated, 0));
  EXPECT_TRUE(is_recorded(RowRole::prompt, 0));
  EXPECT_TRUE(is_recorded(RowRole::prompt, 2));
  EXPECT_FALSE(is_recorded(RowRole::prompt, 1));
}

TEST_P(RunnerTest, AWorkloadRunsItsStepsAndCountsItsBytes) {
  const std::vector<BenchWorkload> workloads = {
      {.prompt_tokens = 100}, {.sequences = 3, .prompt_tokens = 61, .decode_steps = 4}};
  TinyEngine engine(backend(), tiny_config("qwen3_5"),
                    bench_options({.prompt_rows = 64}, workloads));
  int steps = 0;
  EXPECT_EQ(run_workload(engine.runner, workloads[0], 3, [&] { ++steps; }).runs.size(), 3U);
  EXPECT_EQ(steps, 4 * 2);
  const BenchResult result = run_workload(engine.runner, workloads[1], 1, [&] { ++steps; });
  EXPECT_EQ(steps, 4 * 2 + 2 * (3 + 4));

  // The middle step sees one page of keys and values, and reads and writes one state.
  const Workload layers = engine.model.workload({});
  const size_t caches = backend().kv_page_bytes(layers.attention.at(0), KvFormat::bf16) +
                        2 * backend().delta_state_bytes(layers.delta.at(0));
  EXPECT_EQ(result.step_bytes, engine.model.info().step_weight_bytes + 3 * caches);
}

TEST_P(RunnerTest, TheTurnWorkloadRunsOnlyItsNewTokens) {
  const std::array workloads = {parse_workload("turn@256")};
  TinyEngine engine(backend(), tiny_config("qwen3_5"),
                    bench_options({.prompt_rows = 128}, workloads));
  int steps = 0;
  EXPECT_EQ(run_workload(engine.runner, workloads[0], 9, [&] { ++steps; }).runs.size(), 9U);
  // Each prompt is cut where its state is saved.
  EXPECT_EQ(steps, 3 + 99 + 10 * 2);
  EXPECT_EQ(engine.runner.pool().free_pages(), engine.runner.options().kv_pages);
}

TEST(Workloads, ReadTheirOwnNames) {
  for (const BenchWorkload& workload : standard_workloads()) {
    EXPECT_EQ(parse_workload(workload.name).name, workload.name);
  }
  EXPECT_EQ(parse_workload("Decode8k").prompt_tokens, 8192);
  for (const char* name : {"", "c", "ck", "c0", "c-1", "prefill5x", "decode99999999999k"}) {
    EXPECT_THAT(error_of([&] { parse_workload(name); }), mentions("unknown workload")) << name;
  }
}

}  // namespace
}  // namespace sloop::test
