#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "python/native/interpreter.h"

namespace sloop::python {

// Lends a loaded model to one thread at a time, and frees it on request though others refer to it.
// Each member is called with the GIL, and waits without it.
template <typename Loaded>
class Closable {
 public:
  explicit Closable(std::unique_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}
  Closable(const Closable&) = delete;
  Closable& operator=(const Closable&) = delete;
  // After a fork, the threads that it would wait for do not exist.
  ~Closable() {
    if (is_forked()) {
      std::ignore = loaded_.release();
    }
  }

  // `work` runs without the GIL.
  template <typename Work>
  auto use(const Work& work) {
    if (is_forked()) {
      fail("a model does not survive a fork; load it in the process that uses it");
    }
    const ReleasedGil gil;
    const std::scoped_lock lock(mutex_);
    if (!loaded_) {
      fail("the model is closed");
    }
    return work(*loaded_);
  }

  // For work of microseconds. It keeps the GIL unless it must wait, since getting that back from a
  // busy thread takes milliseconds.
  template <typename Work>
  auto use_briefly(const Work& work) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && loaded_ && !is_forked()) {
      return work(*loaded_);
    }
    return use(work);
  }

  void close() {
    if (!is_forked()) {
      const ReleasedGil gil;
      const std::scoped_lock lock(mutex_);
      loaded_.reset();
    }
  }

 private:
  [[nodiscard]] bool is_forked() const { return getpid() != process_; }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace sloop::python
