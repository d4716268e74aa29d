#pragma once

// From a checkpoint to the TaskModel that runs it.

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "base/model_files.h"
#include "models/config.h"
#include "ops/backend.h"
#include "tasks/task_model.h"
#include "weights/checkpoint.h"

namespace sloop {

// Empty where the files are those of a language model: Qwen's embedders and rerankers, as first
// released, look just like its chat models, and Qwen3-ASR can be run as one.
std::optional<Task> stated_task(const ModelFiles& files);
// Failing that, Qwen3-ASR transcribes, and the last part of a Qwen3 model's name decides.
Task identify_task(const ModelFiles& files, std::string_view name);
// Fails, naming the right command, if the files state another task.
void require_task(const ModelFiles& files, std::string_view name, Task task);

struct TaskOptions {
  std::filesystem::path path;  // A checkpoint.
  bool random_weights = false;
  std::optional<WeightFormat> format;  // Empty: BF16, or a quantised checkpoint as it is stored.
  int context_tokens = 0;              // 0: what suits the model.
  int batch_rows = 0;                  // 0: what suits the device.
  int queued_requests = 1024;
  bool sees = false;  // Whether an embedder that has a vision tower loads it.
};

// What a TaskModel is made from.
struct TaskSource {
  TaskSource(std::unique_ptr<Backend> own_backend, TaskOptions task_options);

  std::unique_ptr<Backend> backend;
  TaskOptions options;
  std::unique_ptr<Checkpoint> checkpoint;
  Config config;
  std::unique_ptr<WeightSource> weights;
};

// Any task but chat and act. It loads nothing.
std::unique_ptr<TaskModel> open_task_model(Task task, TaskSource source);

}  // namespace sloop
