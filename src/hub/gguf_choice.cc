#include "hub/gguf_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/ascii.h"
#include "base/gguf_names.h"

namespace sloop::hub {
namespace {

constexpr std::array kUsualTags = {"q4_k_m", "q4_k_s", "q4_k", "q4_k_xl", "iq4_xs", "q4_0", "q8_0"};
constexpr std::string_view kSeparators = "-./";
constexpr size_t kMostTagsShown = 60;

struct Match {
  const std::string* model;
  std::string name;  // The file's own, in lower case, without its extension.
  std::string before_tag;
};

// An underscore may open a tag but not end one: Q4_K is not the start of Q4_K_M.
std::optional<Match> match(const std::string& model, const std::string& tag) {
  const std::string stem = '/' + lower_case(gguf_stem(model)) + '/';
  const size_t name_start = stem.rfind('/', stem.size() - 2);
  for (size_t end = stem.size() - 1; end > tag.size(); --end) {
    const size_t start = end - tag.size();
    if (kSeparators.find(stem[end]) != std::string_view::npos &&
        (stem[start - 1] == '_' || kSeparators.find(stem[start - 1]) != std::string_view::npos) &&
        stem.compare(start, tag.size(), tag) == 0) {
      return Match{.model = &model,
                   .name = stem.substr(name_start),
                   .before_tag = stem.substr(name_start, std::max(start, name_start) - name_start)};
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_tag(const std::vector<std::string>& models,
                                    const std::string& tag) {
  std::vector<Match> matches;
  for (const std::string& model : models) {
    if (const std::optional<Match> found = match(model, tag)) {
      matches.push_back(*found);
    }
  }
  if (matches.empty()) {
    return std::nullopt;
  }
  // NAME-Q4_K_M wins over NAME-UD-Q4_K_M, but not over OTHER-NAME-Q4_K_M.
  const Match& shortest =
      *std::ranges::min_element(matches, {}, [](const Match& one) { return one.name.size(); });
  const bool is_plainest = std::ranges::all_of(matches, [&](const Match& other) {
    return &other == &shortest || (other.name.size() > shortest.name.size() &&
                                   other.name.starts_with(shortest.before_tag));
  });
  return is_plainest ? std::optional(*shortest.model) : std::nullopt;
}

// The shortest end of its name that picks the model.
std::string tag_of(const std::string& model, const std::vector<std::string>& models) {
  std::string stem = gguf_stem(model);
  for (size_t start = stem.size(); start > 0; --start) {
    if (kSeparators.find(stem[start - 1]) != std::string_view::npos &&
        find_tag(models, lower_case(stem.substr(start))) == model) {
      return stem.substr(start);
    }
  }
  return stem;
}

}  // namespace

std::optional<std::string> choose_gguf(const std::vector<std::string>& models,
                                       const std::string& tag) {
  if (!tag.empty()) {
    return find_tag(models, lower_case(gguf_stem(tag)));
  }
  if (models.size() == 1) {
    return models.front();
  }
  for (const char* usual : kUsualTags) {
    if (std::optional<std::string> model = find_tag(models, usual)) {
      return model;
    }
  }
  return std::nullopt;
}

std::string describe_gguf_tags(const std::vector<std::string>& models) {
  std::vector<std::string> tags;
  for (const std::string& model : models) {
    if (tags.size() == kMostTagsShown) {
      tags.push_back(fmt::format("{} more", models.size() - kMostTagsShown));
      break;
    }
    tags.push_back(tag_of(model, models));
  }
  return fmt::to_string(fmt::join(tags, ", "));
}

}  // namespace sloop::hub
