#include <random>
#include <set>

#include "backends/factory.h"
#include "engine/memory_plan.h"
#include "engine/sequence_pool.h"
#include "tests/engine/tiny_engine.h"

namespace sloop::test {
namespace {

class MemoryPlanTest : public testing::Test {
 protected:
  MemoryPlan plan(const std::string& changes, const EngineOptions& options) const {
    return plan_memory(random_model(*backend, tiny_config("llama", changes)), options);
  }

  std::unique_ptr<Backend> backend = make_backend({.device = "cpu", .threads = 1});
};

// A megabyte of KV for each token, and so 16 terabytes for the whole context.
constexpr const char* kHugeCache = R"("num_hidden_layers": 16, "num_attention_heads": 64,
    "num_key_value_heads": 64, "head_dim": 256, "max_position_embeddings": 16777216)";

TEST_F(MemoryPlanTest, TheDefaultContextIsTheModelsOwnOrAsMuchAsFits) {
  EXPECT_EQ(plan("", {}).options.context_tokens, 512);

  const MemoryPlan cut = plan(kHugeCache, {.prompt_rows = 64});
  const size_t page_bytes = cut.kv_bytes / cut.options.kv_pages;
  EXPECT_LE(cut.total_bytes(), cut.available_bytes);
  EXPECT_GT(cut.total_bytes() + 2 * page_bytes, cut.available_bytes);
}

TEST_F(MemoryPlanTest, RefusesWithTheNumbers) {
  EXPECT_THAT(error_of([&] { plan("", {.context_tokens = 513}); }), mentions("513", "512"));
  EXPECT_THAT(error_of([&] { plan(kHugeCache, {.context_tokens = 16777216}); }),
              mentions("does not fit", "16777216 tokens", "GB"));
  const char* huge_weights =
      R"("num_hidden_layers": 128, "hidden_size": 65536, "intermediate_size": 262144)";
  EXPECT_THAT(error_of([&] { plan(huge_weights, {}); }), mentions("does not fit", "weights 37"));
}

TEST(SequencePool, NeverSharesOrLosesAPage) {
  constexpr int kSlots = 5;
  constexpr int kPages = 12;
  SequencePool pool(kSlots, kPages);
  std::vector<int> open;
  std::mt19937 random(1);
  for (int turn = 0; turn < 3000; ++turn) {
    std::ranges::shuffle(open, random);
    if (open.empty() || (pool.free_slots() > 0 && random() % 4 == 0)) {
      open.push_back(pool.open());
      ASSERT_EQ(pool.length(open.back()), 0);
    } else if (random() % 4 == 0) {
      pool.close(open.back());
      open.pop_back();
    } else {
      const int slot = open.back();
      const int before = pool.length(slot);
      const auto length = static_cast<int>(random() % 400);
      const bool fits = pool.pages_wanted(slot, length - before) <= pool.free_pages();
      error_of([&] { pool.resize(slot, length); });
      ASSERT_EQ(pool.length(slot), fits ? length : before);
    }

    std::set<int32_t> held;
    for (const int slot : open) {
      ASSERT_EQ(std::ssize(pool.pages(slot)), divide_up(pool.length(slot), kPageTokens));
      for (const int32_t page : pool.pages(slot)) {
        ASSERT_TRUE(page >= 0 && page < kPages && held.insert(page).second);
      }
    }
    ASSERT_EQ(std::ssize(held) + pool.free_pages(), kPages);
    ASSERT_EQ(std::ssize(open) + pool.free_slots(), kSlots);
  }
}

}  // namespace
}  // namespace sloop::test
