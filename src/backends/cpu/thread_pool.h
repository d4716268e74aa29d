#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace sloop::cpu {

// Runs parallel loops, one at a time, on the calling thread and size() - 1 workers.
//
// Threads claim ranges as they become free, and the caller waits for the work and never for the
// workers. So a worker that is asleep, or that lost its core between ranges, delays nothing.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int size() const { return size_; }

  // Calls work(first, end, thread) on ranges that together cover 0 to `count` once. Calls that run
  // at the same time have different `thread`s, all below size(). `work` must not throw.
  template <typename Work>
  void for_ranges(int count, const Work& work) {
    run({.count = count,
         .work = &work,
         .call = [](const void* erased, int first, int end, int thread) {
           (*static_cast<const Work*>(erased))(first, end, thread);
         }});
  }

  // Calls work(index) for each index from 0 to `count`.
  template <typename Work>
  void for_each(int count, const Work& work) {
    for_ranges(count, [&work](int first, int end, int) {
      for (int index = first; index < end; ++index) {
        work(index);
      }
    });
  }

 private:
  struct Loop {
    int count = 0;
    const void* work = nullptr;
    void (*call)(const void* work, int first, int end, int thread) = nullptr;
  };

  // A place to wait for a condition on atomics: first by spinning, then asleep.
  class Signal {
   public:
    template <typename Condition>
    void wait(Condition condition);
    // Call after making the condition true.
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  static constexpr int kCacheLineBytes = 64;

  void run(const Loop& loop);
  void claim_ranges(int thread);
  void serve(int thread);
  void stop();

  // Idle workers poll this cache line. A thread may read loop_ once it has claimed a range.
  alignas(kCacheLineBytes) std::atomic<int> unclaimed_ = 0;
  std::atomic<bool> stopping_ = false;
  int size_;
  Loop loop_;
  std::vector<std::thread> workers_;
  // The waiting caller polls this one.
  alignas(kCacheLineBytes) std::atomic<int> unfinished_ = 0;
  Signal started_;
  Signal finished_;
};

}  // namespace sloop::cpu
