#include "cli/batch/format.h"

#include <fmt/format.h>
#include <simdjson.h>
#include <strings.h>

#include "base/printable.h"
#include "engine/store/digest.h"
#include "server/api.h"
#include "server/fields.h"

namespace sloop::cli {
namespace {

using Element = simdjson::dom::element;

constexpr uint64_t kFormatVersion = 1;

// No other program begins a line like this, so even a torn answer can be told for ours.
std::string answer_opening() {
  return fmt::format(R"({{"sloop":{{"format":{},)", kFormatVersion);
}

std::string hex_digest(std::string_view text) {
  const Digest digest = digest_of(text);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::optional<std::string> custom_id_of(Element line) {
  Element id;
  if (line["custom_id"].get(id) != simdjson::SUCCESS || !id.is_string()) {
    return std::nullopt;
  }
  return simdjson::to_string(id);
}

// Empty if the line is a request.
std::string_view lack_of(Element line) {
  if (!line.is_object()) {
    return "is not a JSON object";
  }
  if (!line["custom_id"].is_string()) {
    return "needs a custom_id that is a string";
  }
  if (!line["url"].is_string()) {
    return "needs a url, such as /v1/chat/completions";
  }
  if (!line["body"].is_object()) {
    return "needs a body that is a JSON object";
  }
  const char* method = "POST";
  if (line["method"].get(method) == simdjson::INCORRECT_TYPE || strcasecmp(method, "POST") != 0) {
    return "has a method other than POST";
  }
  return {};
}

BatchRequest refused(const Line& line, const char* code, std::string_view reason) {
  return {.identity = {.number = line.number, .digest = hex_digest(line.text)},
          .error = LineError{code, fmt::format("line {} {}", line.number, reason)}};
}

std::string format_line(const LineIdentity& identity, std::string_view response,
                        std::string_view error) {
  return fmt::format(
      R"({}"line":{},"digest":"{}"}},"id":"batch_req_{:.16}{:x}","custom_id":{},"response":{},"error":{}}})"
      "\n",
      answer_opening(), identity.number, identity.digest, identity.digest, identity.number,
      identity.custom_id.value_or("null"), response, error);
}

}  // namespace

BatchRequest parse_request(const Line& line) {
  if (line.oversized) {
    return refused(line, "line_too_large",
                   fmt::format("is longer than the limit of {} bytes", server::kMaxBodyBytes));
  }
  std::string text = line.text;
  server::replace_lone_surrogates(text);
  simdjson::dom::parser parser;
  Element root;
  if (const auto problem = parser.parse(text).get(root)) {
    return refused(line, "invalid_json_line",
                   fmt::format("is not valid JSON: {}", simdjson::error_message(problem)));
  }

  // The digest is of the parsed line, so that a file saved with other spacing is the same job.
  BatchRequest request = {.identity = {.number = line.number,
                                       .custom_id = custom_id_of(root),
                                       .digest = hex_digest(simdjson::to_string(root))}};
  if (const std::string_view lack = lack_of(root); !lack.empty()) {
    request.error = {"invalid_request", fmt::format("line {} {}", line.number, lack)};
  } else {
    request.request.path = root["url"].get_string().value();
    request.request.body = simdjson::to_string(root["body"].value());
  }
  return request;
}

std::string format_answer(const LineIdentity& identity, const server::Response& response) {
  return format_line(identity,
                     fmt::format(R"({{"status_code":{},"request_id":"req_{:.16}{:x}","body":{}}})",
                                 response.status, identity.digest, identity.number, response.body),
                     "null");
}

std::string format_answer(const LineIdentity& identity, const LineError& error) {
  return format_line(identity, "null",
                     fmt::format(R"({{"code":"{}","message":{},"line":{}}})", error.code,
                                 printable(error.message), identity.number));
}

std::optional<BatchAnswer> parse_answer(const Line& line) {
  simdjson::dom::parser parser;
  Element root;
  uint64_t version = 0;
  uint64_t number = 0;
  std::string_view digest;
  if (parser.parse(line.text).get(root) != simdjson::SUCCESS ||
      root["sloop"]["format"].get(version) != simdjson::SUCCESS || version != kFormatVersion ||
      root["sloop"]["line"].get(number) != simdjson::SUCCESS ||
      root["sloop"]["digest"].get(digest) != simdjson::SUCCESS) {
    return std::nullopt;
  }
  uint64_t status = 0;
  const bool responded = root["response"]["status_code"].get(status) == simdjson::SUCCESS;
  return BatchAnswer{.identity = {.number = number,
                                  .custom_id = custom_id_of(root),
                                  .digest = std::string(digest)},
                     .succeeded = responded && status == 200};
}

bool is_torn_answer(const Line& line) {
  // After a power cut, a file can end in zeros where its last writes should be.
  const std::string_view text = line.text;
  const std::string_view written = text.substr(0, text.find_last_not_of('\0') + 1);
  if (line.ended || (written.empty() && line.number == 1)) {
    return false;
  }
  const std::string opening = answer_opening();
  return written.starts_with(opening) || opening.starts_with(written);
}

}  // namespace sloop::cli
