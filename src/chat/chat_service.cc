#include "chat/chat_service.h"

#include <atomic>
#include <exception>
#include <utility>

#include "chat/completion_job.h"

namespace sloop {
namespace {

// One keeps up with any device. The second serves the rest while one writes out a huge reply.
constexpr int kDeliveryThreads = 2;

}  // namespace

struct ChatService::Running : std::enable_shared_from_this<Running> {
  Running(CompletionJob prepared, std::shared_ptr<ReplyListener> reader)
      : job(std::move(prepared)), listener(std::move(reader)) {}

  CompletionJob job;
  std::shared_ptr<ReplyListener> listener;  // Null after its last call.
  std::shared_ptr<Inbox> inbox;
  std::vector<RequestId> ids;
  // Calls for a delivery that are not yet served. Whoever raises it from 0 posts one, so only one
  // runs at a time. The first call is submit()'s, which holds the rest back until it is ready.
  std::atomic<int> wakes = 1;
};

ChatService::ChatService(const ChatFormat& format, std::unique_ptr<Engine> engine,
                         std::function<void(const Finish&)> observe)
    : format_(&format),
      builder_(format),
      observe_(std::move(observe)),
      delivery_(kDeliveryThreads),
      engine_(std::move(engine)) {}

ChatService::~ChatService() {
  delivery_.stop();
}

void ChatService::submit(CompletionRequest request, std::shared_ptr<ReplyListener> listener) {
  const auto running = std::make_shared<Running>(
      CompletionJob(*format_, builder_, context_tokens(), std::move(request)), std::move(listener));
  const std::weak_ptr<Running> weak = running;
  running->inbox = std::make_shared<Inbox>([this, weak] { schedule(weak.lock()); });
  running->ids = engine_->submit(running->job.take_requests(), running->inbox);
  {
    const std::lock_guard lock(mutex_);
    running_.insert(running);
  }
  running->listener->accepted(static_cast<int>(running->ids.size()), [this, weak] {
    if (const auto alive = weak.lock()) {
      cancel(*alive);
    }
  });
  delivery_.post([this, running] { deliver(running); });
}

void ChatService::cancel_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& running : running_) {
    cancel(*running);
  }
}

void ChatService::schedule(const std::shared_ptr<Running>& running) {
  if (running && running->wakes++ == 0) {
    delivery_.post([this, running] { deliver(running); });
  }
}

void ChatService::deliver(const std::shared_ptr<Running>& running) {
  int served = 0;
  do {
    served = running->wakes;
    for (Event& event : running->inbox->take()) {
      deliver(*running, std::move(event));
    }
  } while ((running->wakes -= served) > 0);
}

void ChatService::deliver(Running& running, Event event) {
  if (event.finish) {
    observe_(*event.finish);
  }
  if (!running.listener) {
    return;
  }
  try {
    ReplyDelta delta = running.job.read(std::move(event));
    if (delta.ending) {
      engine_->cancel(running.ids[delta.index]);
    }
    if (!delta.empty()) {
      running.listener->progress(std::move(delta));
    }
    if (!running.job.finished()) {
      return;
    }
    running.listener->finished(running.job.usage());
  } catch (const std::exception& error) {
    cancel(running);
    running.listener->failed(error.what());
  }
  running.listener.reset();
  const std::lock_guard lock(mutex_);
  running_.erase(running.shared_from_this());
}

void ChatService::cancel(const Running& running) {
  for (const RequestId id : running.ids) {
    engine_->cancel(id);
  }
}

}  // namespace sloop
