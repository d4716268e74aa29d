#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/exchange.h"

namespace sloop::server {

struct HttpOptions {
  std::string host;
  uint16_t port = 0;  // 0: any that is free.
  // How long a client may take to send a head, or go without reading what waits for it.
  std::chrono::seconds client_timeout{};
};

// What is decided from a request's head, before its body is read.
struct Admission {
  std::optional<Response> answer;  // If set, the request goes no further.
  Headers headers;                 // For whatever response it gets.
  // If set, it gets the socket, as for a WebSocket, and this server forgets the connection.
  std::function<void(int descriptor, const Request& head)> take_over;
};

// Each is called on the server's one thread, and must not block.
struct HttpHandlers {
  std::function<Admission(const Request& head)> admit;
  std::function<void(Request, std::shared_ptr<Responder>)> handle;
  // Words the answer to a request that broke a rule or a limit. The head may be incomplete.
  std::function<Response(const Request& head, int status, const std::string& reason)> refuse;
};

// HTTP/1.1 with keep-alive and streamed responses. It must outlive its Responders.
class HttpServer {
 public:
  // Takes the address, but lets nobody connect yet.
  explicit HttpServer(const HttpOptions& options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  // Such as "http://[::1]:8088".
  [[nodiscard]] std::string url() const;
  [[nodiscard]] uint16_t port() const;
  [[nodiscard]] bool is_loopback() const;

  // Serves on a thread of its own until `meanwhile` returns, then closes every connection. Once.
  void serve(HttpHandlers handlers, const std::function<void()>& meanwhile);
  // Returns whether, within the limit, there was a moment when no request awaited its answer.
  bool wait_until_idle(std::chrono::seconds limit) const;

 private:
  class Listener;
  class Connection;
  class ConnectionResponder;

  std::unique_ptr<Listener> listener_;
};

}  // namespace sloop::server
