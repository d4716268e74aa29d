#include "engine/generator.h"

#include <algorithm>
#include <set>

#include "engine/bench.h"
#include "engine/logits.h"
#include "tests/backends/backend_test.h"
#include "tests/engine/tiny_engine.h"

namespace sloop::test {
namespace {

class GeneratorTest : public BackendTest {};
SLOOP_TEST_EVERY_BACKEND(GeneratorTest);

GenerationRequest greedy(const Tokens& prompt, int max_tokens) {
  return {.prompt = prompt, .sampling = {.temperature = 0}, .max_tokens = max_tokens};
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST_P(GeneratorTest, GreedyTokensAreTheLargestUsableLogits) {
  constexpr int kUsable = 50;
  TinyEngine engine(backend(), tiny_config("qwen3_5"),
                    {.prompt_rows = 64, .outputs = 64, .usable_vocabulary = kUsable});
  const Tokens prompt = random_tokens(120, 1);
  const GenerationResult result = Generator(engine.runner).generate(greedy(prompt, 20));
  EXPECT_EQ(result.finish, FinishReason::max_tokens);
  EXPECT_EQ(result.decode_steps, 19);

  Tokens best;
  compute_logits(engine.runner, joined(prompt, result.tokens), 20,
                 [&](std::span<const float> rows) {
                   for (; !rows.empty(); rows = rows.subspan(kTinyVocabulary)) {
                     best.push_back(std::ranges::max_element(rows.first(kUsable)) - rows.begin());
                   }
                 });
  EXPECT_EQ(result.tokens, Tokens(best.begin() + 119, best.end() - 1));
}

TEST_P(GeneratorTest, EndsAtAStopTokenAFullContextOrACallback) {
  TinyEngine engine(backend(), tiny_config("qwen3_5"), {.context_tokens = 70, .prompt_rows = 64});
  Generator generator(engine.runner);
  GenerationRequest request = greedy(random_tokens(65, 1), 0);
  request.sampling.presence_penalty = 100;  // So that no token comes twice.
  const GenerationResult full = generator.generate(request);
  EXPECT_EQ(full.finish, FinishReason::context_full);
  ASSERT_EQ(std::set(full.tokens.begin(), full.tokens.end()).size(), 6U);

  Tokens seen;
  request.on_token = [&](int32_t token) {
    seen.push_back(token);
    return seen.size() < 4;
  };
  request.stop_tokens = {full.tokens[2]};
  EXPECT_EQ(generator.generate(request).finish, FinishReason::stop_token);
  EXPECT_EQ(seen, Tokens(full.tokens.begin(), full.tokens.begin() + 2));
  const GenerationResult cancelled = generator.generate(request);
  EXPECT_EQ(cancelled.finish, FinishReason::cancelled);
  EXPECT_EQ(cancelled.tokens.size(), 2U);

  request.on_prompt_progress = [](int done, int) { return done == 0; };
  EXPECT_TRUE(generator.generate(request).tokens.empty());
  const GenerationResult resumed = generator.generate(greedy(request.prompt, 1));
  EXPECT_EQ(resumed.reused_tokens, 64);
  EXPECT_EQ(resumed.tokens[0], full.tokens[0]);
}

TEST_P(GeneratorTest, RefusesAPromptThatCannotRun) {
  TinyEngine engine(backend(), tiny_config("llama"), {.context_tokens = 70});
  Generator generator(engine.runner);
  const auto error = [&](const Tokens& prompt) {
    return error_of([&] { generator.generate(greedy(prompt, 1)); });
  };
  EXPECT_THAT(error(random_tokens(71, 1)), mentions("71", "70"));
  EXPECT_THAT(error({}), mentions("no tokens"));
  EXPECT_THAT(error({1, -5}), mentions("-5"));
  EXPECT_EQ(generator.generate(greedy(random_tokens(70, 1), 0)).tokens.size(), 1U);
}

TEST_P(GeneratorTest, ReusesWhatItsCachesCanKeep) {
  // Attention goes back to where the prompts part; recurrent state starts again.
  for (const auto& [family, kept] : {std::pair{"llama", 64}, {"qwen3_5", 0}}) {
    TinyEngine engine(backend(), tiny_config(family), {.sequences = 2});
    Generator generator(engine.runner);
    const auto cold = [&](const Tokens& prompt) {
      return Generator(engine.runner).generate(greedy(prompt, 8)).tokens;
    };
    const Tokens opening = random_tokens(64, 1);
    generator.generate(greedy(opening, 1));

    const Tokens longer = joined(opening, random_tokens(30, 2));
    const GenerationResult extended = generator.generate(greedy(longer, 8));
    EXPECT_EQ(extended.reused_tokens, 64) << family;
    EXPECT_EQ(extended.tokens, cold(longer)) << family;
    const Tokens next_turn = joined(joined(longer, extended.tokens), {1, 2});
    EXPECT_EQ(generator.generate(greedy(next_turn, 1)).reused_tokens, 101) << family;

    const Tokens branch = joined(opening, random_tokens(30, 3));
    const GenerationResult branched = generator.generate(greedy(branch, 8));
    EXPECT_EQ(branched.reused_tokens, kept) << family;
    EXPECT_EQ(branched.tokens, cold(branch)) << family;
  }
}

TEST_P(GeneratorTest, ASeedFixesTheText) {
  TinyEngine engine(backend(), tiny_config("qwen3_5"), {});
  Generator generator(engine.runner);
  const auto sample = [&](uint64_t seed) {
    return generator.generate({.prompt = {1, 2}, .sampling = {.seed = seed}, .max_tokens = 20})
        .tokens;
  };
  const Tokens first = sample(1);
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 10U);
  EXPECT_NE(sample(2), first);
  EXPECT_EQ(sample(1), first);
}

TEST_P(GeneratorTest, AWorkloadRunsItsStepsAndCountsItsBytes) {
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
