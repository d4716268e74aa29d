#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "engine/serving.h"
#include "models/load_progress.h"
#include "tasks/task.h"
#include "weights/formats.h"

namespace sloop {

struct TaskInfo {
  Task task = Task::embed;
  std::string family;
  WeightFormat format = WeightFormat::bf16;
  int64_t parameters = 0;
  int context_tokens = 0;  // Of one input.
  int width = 0;           // Of its hidden states.
  int batch_inputs = 0;    // The most that run together.
  size_t weight_bytes = 0;
  size_t planned_bytes = 0;  // All that load() takes of the device.
  bool on_gpu = false;
};

struct TaskStatistics {
  int open_requests = 0;  // Running or waiting.
  // Since the start.
  uint64_t finished_requests = 0;
  uint64_t input_tokens = 0;
  uint64_t shared_tokens = 0;  // Those of input_tokens that another input had computed.
  double seconds = 0;          // Spent on batches.
};

// A model with a back end and a thread of its own, so that it runs beside the engine and other
// models. Its constructor checks the files and plans the memory. Once it is loaded, every call is
// safe from any thread.
class TaskModel {
 public:
  TaskModel() = default;
  TaskModel(const TaskModel&) = delete;
  TaskModel& operator=(const TaskModel&) = delete;
  virtual ~TaskModel() = default;

  [[nodiscard]] virtual const TaskInfo& info() const = 0;
  virtual void load(const LoadProgress& progress) = 0;

  [[nodiscard]] virtual Health health() const = 0;
  [[nodiscard]] virtual TaskStatistics statistics() const = 0;
  // Refuses new requests from now on. Accepted ones run on.
  virtual void drain() = 0;
  // Ends the accepted ones with an error.
  virtual void cancel_all() = 0;
};

}  // namespace sloop
