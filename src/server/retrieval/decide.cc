#include <algorithm>

#include "server/retrieval/encoding.h"
#include "server/retrieval/routes.h"
#include "tasks/decider.h"

namespace sloop::server::retrieval {
namespace {

// d3 was trained on structured states written as JSON.
std::string text_or_json(const Field& field) {
  return field.is_text() ? field.required_text() : field.required().json();
}

}  // namespace

void decide(const CatalogCall& call) {
  const Field& body = call.body;
  const ListedModel& listed = call.models.choose(Task::decide, requested_model(body));
  auto& model = dynamic_cast<Decider&>(*listed.runner);

  const Field prompt = body["prompt"];
  DecideRequest request{.prompt = text_or_json(prompt),
                        .question = body["question"].text().value_or("")};
  std::vector<std::string> names;
  for (const Field& candidate : body["candidates"].required().items(kMaxInputs)) {
    const Field description = candidate.is_object() ? candidate["description"] : Field();
    names.push_back((candidate.is_object() ? candidate["name"] : candidate).required_text());
    request.candidates.push_back(names.back() +
                                 (description ? ": " + text_or_json(description) : ""));
  }

  const auto answer = [&model, &listed, names](const EncoderInputs& inputs,
                                               std::span<const float> vector) {
    const std::vector<double> shares = model.finish(vector, names.size());
    const auto best = std::ranges::max_element(shares) - shares.begin();
    Json probabilities = list();
    for (const double share : shares) {
      probabilities.push(probability(share));
    }
    return object({{"model", listed.card.name},
                   {"choice", names[best]},
                   {"index", best},
                   {"probabilities", probabilities},
                   {"usage", token_usage(inputs)}});
  };
  encode(call, model,
         {.prepare = [&] { return model.prepare(request); },
          .items = std::span(&prompt, 1),
          .answer = answer});
}

}  // namespace sloop::server::retrieval
