#include "server/page/page.h"

#include <map>
#include <string>

namespace sloop::server {
namespace {

constexpr std::string_view kFolder = "/page/";

// The page builds a reply from text nodes alone. Should that ever fail, the browser still runs no
// script but these files, and sends nothing to another host.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string content_type(std::string_view name) {
  static const std::map<std::string_view, std::string> types = {
      {".html", "text/html"},
      {".css", "text/css"},
      {".js", "text/javascript"},
      {".svg", "image/svg+xml"},
  };
  return types.at(name.substr(name.rfind('.'))) + "; charset=utf-8";
}

}  // namespace

std::optional<Response> page_file(std::string_view path) {
  static const std::map<std::string_view, std::string_view> files = {
#include "page_files.inc"
  };
  if (path != "/" && !path.starts_with(kFolder)) {
    return std::nullopt;
  }
  const auto file = files.find(path == "/" ? "index.html" : path.substr(kFolder.size()));
  if (file == files.end()) {
    return std::nullopt;
  }
  return Response{.content_type = content_type(file->first),
                  .body = std::string(file->second),
                  .headers = {{"Content-Security-Policy", kContentPolicy},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cache-Control", "no-cache"}}};
}

}  // namespace sloop::server
