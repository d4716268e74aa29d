#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/request.h"

namespace sloop {

// Where the events of any number of requests wait for their reader, so that a slow reader holds
// up nobody. Safe from any thread.
class Inbox {
 public:
  // `wake` is called on the engine's thread when an event enters an empty inbox. It must only
  // pass the word on, for instance by posting to an event loop, and must not throw.
  explicit Inbox(std::function<void()> wake = {}) : wake_(std::move(wake)) {}

  // All that waits, in order; maybe nothing.
  std::vector<Event> take();
  // The same, once there is something or the time is up.
  std::vector<Event> wait(std::chrono::milliseconds limit);

  void put(Event event);

 private:
  std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<Event> events_;
};

}  // namespace sloop
