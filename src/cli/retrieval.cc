#include "cli/retrieval.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "cli/console/console.h"
#include "cli/loading/task_loading.h"
#include "server/json.h"
#include "tasks/decider.h"
#include "tasks/embedder.h"
#include "tasks/reranker.h"
#include "text/utf8.h"

namespace sloop::cli {
namespace {

// A piece of a long list stays within the limits of one request, and fills a GPU's batches.
constexpr size_t kPieceTokens = kMaxRequestTokens / 2;
constexpr size_t kPieceInputs = 1024;

struct NamedText {
  std::string name;  // For errors.
  std::string text;
};

std::string read_utf8(const std::string& file) {
  std::string text = read_file_or_input(file);
  if (!is_utf8(text) || text.find('\0') != std::string::npos) {
    fail("{} is not UTF-8 text", name_of_input(file));
  }
  return text;
}

std::vector<NamedText> read_texts(const TextList& list, const char* noun) {
  std::vector<NamedText> texts;
  for (const std::string& word : list.words) {
    texts.push_back({fmt::format("{} {}", noun, texts.size() + 1), word});
  }
  if (!list.file && !texts.empty()) {
    return texts;
  }
  const std::string file = list.file.value_or("-");
  const std::string contents = read_utf8(file);
  std::string_view rest = contents;
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    const size_t end_size = rest.substr(line.size()).starts_with("\r\n") ? 2 : 1;
    rest.remove_prefix(std::min(line.size() + end_size, rest.size()));
    if (line.find_first_not_of(" \t") != std::string_view::npos) {
      texts.push_back({fmt::format("line {}", number), std::string(line)});
    }
  }
  if (texts.empty()) {
    fail("there is no {} in {}", noun, name_of_input(file));
  }
  return texts;
}

// Calls work(first, piece, bar) on consecutive pieces, and names the text of any BadItem.
template <typename Work>
void for_each_piece(std::span<const NamedText> texts, const TaskInfo& model, const char* advice,
                    Work work) {
  const size_t size = std::clamp<size_t>(kPieceTokens / model.context_tokens, 1, kPieceInputs);
  ProgressBar bar(texts.size() > size);
  for (size_t first = 0; first < texts.size(); first += size) {
    bar.show("working", static_cast<double>(first) / static_cast<double>(texts.size()));
    try {
      work(first, texts.subspan(first, std::min(size, texts.size() - first)), bar);
    } catch (const BadItem& fault) {
      fail("{} {}{}", texts[first + fault.index].name, fault.what(), fault.too_long ? advice : "");
    }
  }
}

// So that a text cannot break the table, or drive the terminal.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return text;
}

}  // namespace

void embed(OpenOptions open_options, const EmbedFlags& flags) {
  const std::vector<std::string>& words = flags.texts.words;
  std::vector<NamedText> texts;
  if (flags.images.empty()) {
    texts = read_texts(flags.texts, "text");
  } else if (words.size() <= 1) {
    texts = {{"the document", words.empty() ? "" : words[0]}};
    open_options.tower = TowerUse::automatic;
  } else {
    fail("--image makes one document, which has at most one text");
  }
  const std::unique_ptr<TaskModel> started = start_task(open_options, Task::embed);
  auto& model = dynamic_cast<Embedder&>(*started);
  EmbedOptions options{.instruction = flags.instruction,
                       .prompt_name = flags.prompt_name,
                       .truncates = flags.truncate,
                       .dimensions = flags.dimensions,
                       .access = MediaAccess::anywhere()};
  if (flags.query || flags.document) {
    options.input_type = flags.query ? InputType::query : InputType::document;
  }
  for_each_piece(texts, model.info(), "; --truncate cuts it",
                 [&](size_t /*first*/, std::span<const NamedText> piece, ProgressBar& bar) {
                   std::vector<EmbedItem> items(piece.size());
                   std::ranges::transform(piece, items.begin(), [&](const NamedText& named) {
                     return EmbedItem{.text = named.text, .images = flags.images};
                   });
                   const auto inputs =
                       std::make_shared<EncoderInputs>(model.prepare(items, options));
                   std::string lines;
                   for (const auto& vector : model.finish(*inputs, model.run(inputs), options)) {
                     fmt::format_to(std::back_inserter(lines), "[{}]\n", fmt::join(vector, ","));
                   }
                   bar.erase();
                   write_result(lines);
                 });
}

void rerank(const OpenOptions& open_options, const RerankFlags& flags, bool json) {
  const std::vector<NamedText> texts = read_texts(flags.documents, "document");
  const std::unique_ptr<TaskModel> started = start_task(open_options, Task::rerank);
  auto& model = dynamic_cast<Reranker&>(*started);
  std::vector<Ranked> ranking;
  for_each_piece(texts, model.info(), "",
                 [&](size_t first, std::span<const NamedText> piece, ProgressBar& /*bar*/) {
                   RerankRequest request{.query = flags.query, .instruction = flags.instruction};
                   std::ranges::transform(piece, std::back_inserter(request.documents),
                                          &NamedText::text);
                   const auto inputs = std::make_shared<EncoderInputs>(model.prepare(request));
                   for (Ranked ranked : model.finish(model.run(inputs))) {
                     ranked.index += first;
                     ranking.push_back(ranked);
                   }
                 });
  std::ranges::stable_sort(ranking, std::greater(), &Ranked::logit);
  ranking.resize(flags.top == 0 ? ranking.size() : std::min<size_t>(flags.top, ranking.size()));

  std::string lines;
  for (const auto& [index, logit, score] : ranking) {
    const std::string& text = texts[index].text;
    lines += json ? fmt::format(R"({{"index":{},"relevance_score":{},"logit":{},"text":{}}})",
                                index, score, logit, server::Json(text).text())
                  : fmt::format("{:.4f}\t{}\t{}", score, index, on_one_line(text));
    lines += '\n';
  }
  write_result(lines);
}

void decide(const OpenOptions& open_options, const DecideFlags& flags, bool json) {
  const DecideRequest request{
      .prompt = flags.prompt ? *flags.prompt : read_utf8(flags.prompt_file.value_or("-")),
      .question = flags.question,
      .candidates = flags.candidates};
  const std::unique_ptr<TaskModel> started = start_task(open_options, Task::decide);
  auto& model = dynamic_cast<Decider&>(*started);
  std::vector<double> shares;
  try {
    shares = model.finish(model.run(std::make_shared<EncoderInputs>(model.prepare(request))),
                          request.candidates.size());
  } catch (const BadItem& fault) {
    fail("the prompt {}", fault.what());
  }

  if (json) {
    const auto best = std::ranges::max_element(shares) - shares.begin();
    write_result(fmt::format(R"({{"choice":{},"index":{},"probabilities":[{}]}})"
                             "\n",
                             server::Json(request.candidates[best]).text(), best,
                             fmt::join(shares, ",")));
    return;
  }
  for (size_t index = 0; index < shares.size(); ++index) {
    write_result(
        fmt::format("{:.4f}\t{}\n", shares[index], on_one_line(request.candidates[index])));
  }
}

}  // namespace sloop::cli
