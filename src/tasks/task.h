#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace sloop {

// What a model is for. The engine runs chat models, a Policy acts, and a TaskModel does the rest.
enum class Task : uint8_t { chat, embed, rerank, decide, transcribe, act };

struct TaskWords {
  Task task;
  std::string_view verb;     // Also its name in flags and listings.
  std::string_view model;    // With its article.
  std::string_view command;  // Of the program.
};

// In the order of the enumeration.
inline constexpr auto kTasks = std::to_array<TaskWords>({
    {Task::chat, "chat", "a chat model", "run"},
    {Task::embed, "embed", "an embedding model", "embed"},
    {Task::rerank, "rerank", "a reranker", "rerank"},
    {Task::decide, "decide", "a decision model", "decide"},
    {Task::transcribe, "transcribe", "a speech model", "transcribe"},
    {Task::act, "act", "a robot policy", "serve"},
});

constexpr const TaskWords& words_for(Task task) {
  return kTasks.at(static_cast<size_t>(task));
}

}  // namespace sloop
