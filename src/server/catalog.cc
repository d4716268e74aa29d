#include "server/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/ascii.h"
#include "base/printable.h"
#include "server/served_model.h"

namespace sloop::server {
namespace {

std::string plain_name(std::string_view name) {
  constexpr std::string_view kUsualTag = ":latest";
  name.remove_suffix(name.ends_with(kUsualTag) ? kUsualTag.size() : 0);
  return lower_case(name.substr(0, name.find_last_not_of('/') + 1));
}

std::string short_name(std::string_view name) {
  const std::string plain = plain_name(name);
  return plain.substr(plain.rfind('/') + 1);
}

}  // namespace

Catalog::Catalog(std::unique_ptr<ServedModel> chat, std::vector<NamedTaskModel> others)
    : chat_(std::move(chat)) {
  if (chat_) {
    const MemoryPlan& plan = chat_->service.engine().plan();
    models_.push_back({.card = chat_->card,
                       .context_tokens = chat_->service.context_tokens(),
                       .weight_bytes = plan.weight_bytes,
                       .planned_bytes = plan.total_bytes()});
  }
  for (NamedTaskModel& other : others) {
    const TaskInfo& info = other.model->info();
    models_.push_back({.card = {.name = other.name,
                                .family = info.family,
                                .precision = std::string(name_of(info.format)),
                                .parameters = info.parameters,
                                .on_gpu = info.on_gpu},
                       .task = info.task,
                       .context_tokens = info.context_tokens,
                       .weight_bytes = info.weight_bytes,
                       .planned_bytes = info.planned_bytes,
                       .runner = std::move(other.model)});
  }
}

Catalog::~Catalog() = default;

const ListedModel* Catalog::find(std::string_view name) const {
  const auto exact = std::ranges::find(
      models_, name, [](const ListedModel& model) { return std::string_view(model.card.name); });
  if (exact != models_.end()) {
    return &*exact;
  }
  for (const auto spell : {plain_name, short_name}) {
    const std::string wanted = spell(name);
    const auto matches = [&](const ListedModel& model) { return spell(model.card.name) == wanted; };
    if (!wanted.empty() && std::ranges::count_if(models_, matches) == 1) {
      return &*std::ranges::find_if(models_, matches);
    }
  }
  return nullptr;
}

const ListedModel& Catalog::describe(std::string_view name) const {
  const ListedModel* named = find(name);
  return named != nullptr ? *named : models_.front();
}

const ListedModel& Catalog::choose(Task task, std::string_view name) const {
  const ListedModel* named = find(name);
  if (named != nullptr && named->task == task) {
    return *named;
  }
  std::vector<std::string> able;
  for (const ListedModel& model : models_) {
    if (model.task == task) {
      able.push_back(model.card.name);
    }
  }
  if (named == nullptr && able.size() == 1) {
    return *find(able.front());
  }

  const TaskWords& words = words_for(task);
  const std::string advice = able.empty() ? fmt::format("start the server with {} too", words.model)
                                          : fmt::format("set model to {}", fmt::join(able, " or "));
  if (named != nullptr || able.empty()) {
    const ListedModel& unable = describe(name);
    throw ApiError(400,
                   fmt::format("{} is {} and cannot {}; {}", unable.card.name,
                               words_for(unable.task).model, words.verb, advice),
                   "model");
  }
  if (name.empty()) {
    throw ApiError(400, fmt::format("several models can {}; {}", words.verb, advice), "model");
  }
  throw ApiError(404, fmt::format("there is no model {}; {}", printable(name), advice), "model",
                 "model_not_found");
}

ServedModel& Catalog::choose_chat(std::string_view name) const {
  std::ignore = choose(Task::chat, name);
  return *chat_;
}

bool Catalog::means_speech(std::string_view name) const {
  if (const ListedModel* named = find(name)) {
    return named->task == Task::transcribe;
  }
  return !chat_ && std::ranges::count(models_, Task::transcribe, &ListedModel::task) > 0;
}

Health Catalog::health() const {
  Health worst = Health::ready;
  for (const ListedModel& model : models_) {
    worst =
        std::max(worst, model.runner ? model.runner->health() : chat_->service.engine().health());
  }
  return worst;
}

void Catalog::drain() const {
  for (const ListedModel& model : models_) {
    if (model.runner) {
      model.runner->drain();
    } else {
      chat_->service.engine().drain();
    }
  }
}

void Catalog::cancel_all() const {
  for (const ListedModel& model : models_) {
    if (model.runner) {
      model.runner->cancel_all();
    } else {
      chat_->service.cancel_all();
    }
  }
}

std::string requested_model(const Field& body) {
  const Field name = body["model"];
  return name.is_text() ? name.required_text() : "";
}

std::string model_in_path(std::string_view path) {
  constexpr std::string_view kStart = "/v1/models/";
  constexpr std::string_view kSlash = "%2F";
  std::string name(path.substr(std::min(kStart.size(), path.size())));
  for (size_t at = name.find(kSlash); at != std::string::npos; at = name.find(kSlash, at)) {
    name.replace(at, kSlash.size(), "/");
  }
  return name;
}

}  // namespace sloop::server
