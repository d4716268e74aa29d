#include "tasks/open.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "tasks/decider.h"
#include "tasks/embedder.h"
#include "tasks/policy/registry.h"
#include "tasks/reranker.h"
#include "tasks/sentence_modules.h"
#include "tasks/speech/transcriber.h"
#include "weights/random_weights.h"

namespace sloop {
namespace {

Config read_config(const ModelFiles& files) {
  return {files.read("config.json"), files.origin("config.json")};
}

}  // namespace

std::optional<Task> stated_task(const ModelFiles& files) {
  if (is_policy(files)) {
    return Task::act;
  }
  if (files.has(Decider::kConfigFile)) {
    return Task::decide;
  }
  const Config config = read_config(files);
  const std::string type = config.text("model_type", "");
  const std::vector<SentenceModule> modules = list_sentence_modules(files);
  const auto has_module = [&](std::string_view name) {
    return std::ranges::count(modules, name, &SentenceModule::type) > 0;
  };
  if (has_module("Pooling")) {
    return Task::embed;
  }
  if (has_module("LogitScore")) {
    return Task::rerank;
  }
  if (type == "whisper") {
    return Task::transcribe;
  }
  if (type == "bert") {
    const auto classes = config.texts("architectures", config.list_size("architectures"));
    return std::ranges::count(classes, "BertForSequenceClassification") > 0 ? Task::rerank
                                                                            : Task::embed;
  }
  const bool is_causal =
      config.section("text_config").flag("is_causal", config.flag("is_causal", true));
  return is_causal ? std::nullopt : std::optional(Task::embed);
}

Task identify_task(const ModelFiles& files, std::string_view name) {
  if (const std::optional<Task> task = stated_task(files)) {
    return *task;
  }
  if (const std::string type = read_config(files).text("model_type", ""); type != "qwen3") {
    return type == "qwen3_asr" ? Task::transcribe : Task::chat;
  }
  name = name.substr(0, name.find_last_not_of('/') + 1);
  const std::string last_part = lower_case(name.substr(name.rfind('/') + 1));
  if (last_part.find("rerank") != std::string::npos) {
    return Task::rerank;
  }
  return last_part.find("embed") != std::string::npos ? Task::embed : Task::chat;
}

void require_task(const ModelFiles& files, std::string_view name, Task task) {
  if (const std::optional<Task> stated = stated_task(files); stated && stated != task) {
    const TaskWords& words = words_for(*stated);
    fail("{} is {} and cannot {}; it is for sloop {}", name, words.model, words_for(task).verb,
         words.command);
  }
}

TaskSource::TaskSource(std::unique_ptr<Backend> own_backend, TaskOptions task_options)
    : backend(std::move(own_backend)),
      options(std::move(task_options)),
      checkpoint(open_checkpoint(options.path)),
      config(read_config(*checkpoint)),
      weights(options.random_weights ? std::make_unique<RandomWeights>()
                                     : checkpoint->open_weights()) {}

std::unique_ptr<TaskModel> open_task_model(Task task, TaskSource source) {
  switch (task) {
    case Task::embed:
      return std::make_unique<Embedder>(std::move(source));
    case Task::rerank:
      return std::make_unique<Reranker>(std::move(source));
    case Task::decide:
      return std::make_unique<Decider>(std::move(source));
    case Task::transcribe:
      return std::make_unique<Transcriber>(std::move(source));
    case Task::chat:
    case Task::act:
      break;
  }
  fail("{} is no TaskModel", words_for(task).model);
}

}  // namespace sloop
