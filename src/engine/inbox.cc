#include "engine/inbox.h"

#include <utility>

namespace sloop {

std::vector<Event> Inbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(events_, {});
}

std::vector<Event> Inbox::wait(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  filled_.wait_for(lock, limit, [this] { return !events_.empty(); });
  return std::exchange(events_, {});
}

void Inbox::put(Event event) {
  std::unique_lock lock(mutex_);
  events_.push_back(std::move(event));
  if (events_.size() > 1) {
    return;
  }
  lock.unlock();
  filled_.notify_all();
  if (wake_) {
    wake_();
  }
}

}  // namespace sloop
