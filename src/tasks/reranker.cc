#include "tasks/reranker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "models/bert/bert.h"
#include "models/encoders/pooled_decoder.h"
#include "tasks/qwen_prompts.h"

namespace sloop {
namespace {

constexpr std::string_view kJudge =
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".";

struct PairLengths {
  size_t query = 0;
  size_t document = 0;
};

// As transformers cuts a pair: the longer text gives way, down to half of the room.
PairLengths cut_longest_first(PairLengths lengths, size_t room) {
  const size_t shorter = std::min({lengths.query, lengths.document, room / 2});
  return lengths.query > lengths.document ? PairLengths{room - shorter, shorter}
                                          : PairLengths{shorter, room - shorter};
}

void append(std::vector<int32_t>& tokens, std::span<const int32_t> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

}  // namespace

Reranker::Reranker(TaskSource task_source) : EncoderModel(std::move(task_source)) {
  const Config& config = source().config;
  Design design{.task = Task::rerank};
  if (is_bert()) {
    design.build = [&config](ModelBuilder& builder) {
      return std::make_unique<Bert>(config, builder, Bert::Head::classifier);
    };
    opening_ = {token("[CLS]")};
    between_ = closing_ = {token("[SEP]")};
  } else if (family() == "qwen3") {
    design.build = headless_decoder();
    design.mask = Mask::causal;
    tokenizer().reserve_tokens_in(kCloseUserTurn);
    opening_ = tokenizer().encode(open_user_turn(kJudge));
    closing_ = tokenizer().encode(kCloseUserTurn);
  } else {
    config.refuse("model_type", "the architectures that rerank are bert and qwen3");
  }
  design.least_tokens = static_cast<int>(opening_.size() + between_.size() + closing_.size()) + 2;
  plan(design);
  if (!is_bert()) {
    no_and_yes_ = dynamic_cast<const PooledDecoder&>(network()).read_head(
        *source().weights, std::array{token("no"), token("yes")});
  }
}

EncoderInputs Reranker::prepare(const RerankRequest& request) const {
  // Qwen's tokenizer always starts a word at the space after "<Document>:", so the two halves of
  // its turn can be encoded apart.
  const std::vector<int32_t> query =
      encode(is_bert() ? request.query
                       : fmt::format("<Instruct>: {}\n<Query>: {}\n<Document>:",
                                     request.instruction.value_or(std::string(kSearchInstruction)),
                                     request.query));
  const size_t frame = opening_.size() + between_.size() + closing_.size();
  const size_t room = info().context_tokens - frame;
  if (!is_bert() && query.size() >= room) {
    fail(
        "the query and its instruction have {} tokens, which leaves none of this model's {} for "
        "a document",
        frame + query.size(), info().context_tokens);
  }

  EncoderInputs inputs;
  const auto tokenize = [&](size_t index) {
    return encode(is_bert() ? request.documents[index] : " " + request.documents[index]);
  };
  tokenize_each(request.documents.size(), tokenize, [&](size_t index, const auto& document) {
    PairLengths kept{query.size(), document.size()};
    if (request.document_tokens > 0) {
      kept.document = std::min<size_t>(kept.document, request.document_tokens);
    }
    if (kept.query + kept.document > room) {
      if (!request.truncates) {
        refuse_length(index, frame + kept.query + kept.document, info().context_tokens);
      }
      kept = is_bert() ? cut_longest_first(kept, room) : PairLengths{kept.query, room - kept.query};
    }
    EncoderInput input{.tokens = opening_};
    append(input.tokens, std::span(query).first(kept.query));
    append(input.tokens, between_);
    input.second_text = is_bert() ? static_cast<int>(input.tokens.size()) : 0;
    append(input.tokens, std::span(document).first(kept.document));
    append(input.tokens, closing_);
    input.pooled = {is_bert() ? 0 : static_cast<int>(input.tokens.size()) - 1, 1};
    inputs.add(std::move(input));
  });
  return inputs;
}

std::vector<Ranked> Reranker::finish(std::span<const float> vectors) const {
  const size_t width = info().width;
  const auto* bert = dynamic_cast<const Bert*>(&network());
  std::vector<Ranked> ranking;
  for (size_t index = 0; index < vectors.size() / width; ++index) {
    const std::span vector = vectors.subspan(index * width, width);
    const double logit = bert != nullptr
                             ? bert->relevance(vector)
                             : no_and_yes_.logit(1, vector) - no_and_yes_.logit(0, vector);
    ranking.push_back({.index = index, .logit = logit, .score = 1 / (1 + std::exp(-logit))});
  }
  std::ranges::stable_sort(ranking, std::greater(), &Ranked::logit);
  return ranking;
}

}  // namespace sloop
