#pragma once

#include <cstddef>
#include <ctime>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "media/source.h"
#include "server/exchange.h"
#include "server/fields.h"
#include "server/json.h"
#include "server/model_card.h"
#include "tasks/task_model.h"

namespace sloop::server {

struct ServedModel;

struct ListedModel {
  ModelCard card;
  Task task = Task::chat;
  int context_tokens = 0;
  size_t weight_bytes = 0;
  size_t planned_bytes = 0;
  std::unique_ptr<TaskModel> runner;  // Null for the chat model.
};

// Every model of the server. Any thread may use it.
class Catalog {
 public:
  // The chat model may be null, if there are others. All are loaded.
  Catalog(std::unique_ptr<ServedModel> chat, std::vector<NamedTaskModel> others);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;
  ~Catalog();

  // The chat model comes first.
  [[nodiscard]] std::span<const ListedModel> models() const { return models_; }
  [[nodiscard]] ServedModel* chat() const { return chat_.get(); }
  [[nodiscard]] std::time_t loaded_at() const { return loaded_at_; }

  // Letter case, an owner and Ollama's ":latest" may be left out or added. Null if there is none.
  [[nodiscard]] const ListedModel* find(std::string_view name) const;
  // For a route that describes a model. Any other name stands for the first.
  [[nodiscard]] const ListedModel& describe(std::string_view name) const;
  // The model that a request names. Clients send names of their own, so one that is unknown stands
  // for the only model with this task. Throws an ApiError that says which models would do.
  [[nodiscard]] const ListedModel& choose(Task task, std::string_view name) const;
  [[nodiscard]] ServedModel& choose_chat(std::string_view name) const;
  // Whether a chat request that gives this name is a speech model's to answer.
  [[nodiscard]] bool means_speech(std::string_view name) const;

  // The worst of any model.
  [[nodiscard]] Health health() const;
  void drain() const;
  void cancel_all() const;

 private:
  std::unique_ptr<ServedModel> chat_;
  std::vector<ListedModel> models_;
  std::time_t loaded_at_ = std::time(nullptr);
};

// The body's `model`, or else empty.
std::string requested_model(const Field& body);
// The name that ends a path such as /v1/models/OWNER%2FNAME.
std::string model_in_path(std::string_view path);

// A request with a JSON body, for an adapter that chooses its own model.
struct CatalogCall {
  Field body;
  const Catalog& models;
  const MediaAccess& media_access;
  std::shared_ptr<Responder> responder;
  // Runs some work on a worker, where what it throws is the answer. Any thread may call it.
  std::function<void(std::function<void()>)> later;

  void answer(const Json& json) const { responder->send({.body = json.text()}); }
};

}  // namespace sloop::server
