#include "backends/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <latch>
#include <vector>

namespace sloop::cpu {
namespace {

TEST(ThreadPoolTest, EveryIndexRunsOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      const int count = loop * 7 % 50;
      std::vector<int> visits(count);
      pool.for_each(count, [&](int index) { ++visits[index]; });
      ASSERT_EQ(visits, std::vector(count, 1)) << threads << " threads";
    }
  }
}

// Each range waits for all the others, so the loop ends only if every worker takes one.
TEST(ThreadPoolTest, SleepingWorkersWakeAndEachHasItsOwnNumber) {
  constexpr int kThreads = 4;
  ThreadPool pool(kThreads);
  for (int loop = 0; loop < 5; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_arrived(kThreads);
    std::vector<int> ranges(kThreads);
    pool.for_ranges(kThreads, [&](int, int, int thread) {
      ++ranges[thread];
      all_arrived.arrive_and_wait();
      // A slow worker sends the caller to sleep in turn.
      std::this_thread::sleep_for(std::chrono::milliseconds(thread));
    });
    EXPECT_EQ(ranges, std::vector(kThreads, 1));
  }
}

}  // namespace
}  // namespace sloop::cpu
