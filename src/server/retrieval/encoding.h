#pragma once

// The way from an adapter to an EncoderModel and back.

#include <functional>
#include <span>
#include <string>

#include "server/catalog.h"
#include "tasks/encoder_model.h"

namespace sloop::server::retrieval {

struct Encoding {
  std::function<EncoderInputs()> prepare;
  // The fields that the inputs came from, for a BadItem to name.
  std::span<const Field> items;
  // It runs later, on a worker.
  std::function<Json(const EncoderInputs& inputs, std::span<const float> vectors)> answer;
};

// Returns at once. The work stops if the client goes.
void encode(const CatalogCall& call, EncoderModel& model, const Encoding& encoding);

Json token_usage(const EncoderInputs& inputs);
// With all its digits, since scores crowd near 0 and 1.
Json probability(double value);

}  // namespace sloop::server::retrieval
