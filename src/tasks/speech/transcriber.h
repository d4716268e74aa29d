#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>

#include "base/work_queue.h"
#include "media/audio/reader.h"
#include "tasks/speech/recognizer.h"

namespace sloop {

// Turns recordings of any length into text, a few clips at a time.
class Transcriber final : public TaskModel {
 public:
  explicit Transcriber(TaskSource source);
  ~Transcriber() override;

  [[nodiscard]] const TaskInfo& info() const override { return recognizer_->traits().info; }
  void load(const LoadProgress& progress) override { recognizer_->load(progress); }
  [[nodiscard]] Health health() const override;
  [[nodiscard]] TaskStatistics statistics() const override;
  void drain() override;
  void cancel_all() override;

  // Fails, with the reason, for what the model cannot do.
  void check(const SpeechHints& hints) const { recognizer_->check(hints); }

  // Is shown the transcript after each clip, and where that clip's phrases begin.
  using Progress = std::function<void(const Transcript& so_far, size_t first_new_phrase)>;
  // It waits. After a stop it throws a Refusal.
  Transcript transcribe(AudioReader& audio, SpeechHints hints, const std::stop_token& stop = {},
                        const Progress& progress = {});

  // Throws a Refusal, or else runs `work` in its turn on a thread that may wait in transcribe().
  // The work holds `bytes` of files, and must not throw. cancel_all() requests `stop`.
  void submit(size_t bytes, std::stop_source stop, std::function<void()> work);

 private:
  TaskSource source_;
  std::unique_ptr<Recognizer> recognizer_;

  mutable std::mutex mutex_;
  std::list<std::stop_source> open_requests_;
  size_t open_bytes_ = 0;
  bool draining_ = false;
  TaskStatistics statistics_;

  WorkQueue workers_;  // Last, since its threads use the rest.
};

}  // namespace sloop
