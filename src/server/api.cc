#include "server/api.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <utility>

#include "base/json_file.h"
#include "base/work_queue.h"
#include "chat/chat_service.h"
#include "server/api_error.h"
#include "server/metrics.h"
#include "server/openai/requests.h"
#include "server/openai/responses.h"
#include "server/page/page.h"
#include "text/tokenizer/stream_decoder.h"

namespace sloop::server {
namespace {

using openai::Endpoint;

// They parse, render and tokenise. There are several so that a long prompt holds up no short one.
constexpr int kWorkerThreads = 4;
constexpr size_t kMaxWaitingBytes = 8 * kMaxBodyBytes;  // Of bodies that wait for a worker.
constexpr std::string_view kDefaultsSource = "--default-request-params";

class CallbackResponder final : public Responder {
 public:
  explicit CallbackResponder(std::function<void(Response)> done) : done_(std::move(done)) {}

  [[nodiscard]] bool can_stream() const override { return false; }
  void send(Response response) override { done_(std::move(response)); }
  void begin(Response /*head*/, std::string /*heartbeat*/) override {}
  void write(std::string /*piece*/) override {}
  void end() override {}
  void on_abandoned(std::function<void()> /*cancel*/) override {}

 private:
  std::function<void(Response)> done_;
};

std::string_view name_of(Health health) {
  switch (health) {
    case Health::ready:
      return "ok";
    case Health::draining:
      return "draining";
    case Health::stuck:
      return "stuck";
    case Health::failed:
      return "failed";
  }
  return {};
}

}  // namespace

class Api::Routes {
 public:
  Routes(const ChatFormat& format, std::unique_ptr<Engine> engine, const ApiOptions& options)
      : defaults_(Field::parse(options.default_request_params, kDefaultsSource)),
        service_(format, std::move(engine), [this](const Finish& end) { metrics_.observe(end); }),
        traits_{service_.engine().plan().options.usable_vocabulary, format.sampling_defaults()},
        card_{options.served_name, service_.context_tokens(), std::time(nullptr)} {}

  void handle(Request request, const std::shared_ptr<Responder>& responder);
  ChatService& service() { return service_; }

 private:
  // A GET is answered at once, so that /health never waits behind a long prompt.
  using Get = Response (Routes::*)() const;
  using Post = void (Routes::*)(const openai::Body&, const std::shared_ptr<Responder>&);

  void enqueue(Post route, std::string body, const std::shared_ptr<Responder>& responder);
  void refuse(const std::exception& error, Responder& responder);

  Response health() const;
  Response metrics() const;
  Response models() const { return openai::model_list_response(card_); }
  Response model() const { return openai::model_response(card_); }

  template <Endpoint kEndpoint>
  void complete(const openai::Body& body, const std::shared_ptr<Responder>& responder);
  void tokenize(const openai::Body& body, const std::shared_ptr<Responder>& responder);
  void detokenize(const openai::Body& body, const std::shared_ptr<Responder>& responder);

  Field defaults_;
  Metrics metrics_;
  ChatService service_;
  openai::ModelTraits traits_;
  openai::ModelCard card_;
  std::atomic<size_t> waiting_bytes_ = 0;
  WorkQueue workers_{kWorkerThreads};  // Last, since its threads use the rest until it goes.
};

void Api::Routes::handle(Request request, const std::shared_ptr<Responder>& responder) {
  static const std::map<std::string_view, std::variant<Get, Post>> routes = {
      {"/v1/chat/completions", &Routes::complete<Endpoint::chat>},
      {"/v1/completions", &Routes::complete<Endpoint::text>},
      {"/v1/models", &Routes::models},
      {"/v1/models/NAME", &Routes::model},
      {"/tokenize", &Routes::tokenize},
      {"/detokenize", &Routes::detokenize},
      {"/health", &Routes::health},
      {"/metrics", &Routes::metrics},
  };
  if (std::optional<Response> file = page_file(request.path);
      file && (request.method == "GET" || request.method == "HEAD")) {
    return responder->send(*std::move(file));
  }
  std::string_view path = request.path;
  path.remove_suffix(path.ends_with('/') ? 1 : 0);
  const auto route = routes.find(path.starts_with("/v1/models/") ? "/v1/models/NAME" : path);
  if (route == routes.end()) {
    const bool lacks_version = routes.contains("/v1" + std::string(path));
    return responder->send(
        error_response(request, 404,
                       fmt::format("there is no route {}{}", printable(request.path),
                                   lacks_version ? "; the base URL must end in /v1" : "")));
  }

  const Get* get = std::get_if<Get>(&route->second);
  if (get != nullptr && (request.method == "GET" || request.method == "HEAD")) {
    responder->send((this->**get)());
  } else if (get == nullptr && request.method == "POST") {
    enqueue(std::get<Post>(route->second), std::move(request.body), responder);
  } else {
    const char* allowed = get != nullptr ? "GET, HEAD" : "POST";
    Response response = error_response(
        request, 405,
        fmt::format("{} takes {}, not {}", route->first, allowed, printable(request.method)));
    response.headers.emplace_back("Allow", allowed);
    responder->send(std::move(response));
  }
}

void Api::Routes::enqueue(Post route, std::string body,
                          const std::shared_ptr<Responder>& responder) {
  const size_t size = body.size();
  if (waiting_bytes_ + size > kMaxWaitingBytes) {
    return refuse(ApiError(429, "too many large requests are waiting to be read"), *responder);
  }
  waiting_bytes_ += size;
  workers_.post([this, route, size, responder, body = std::move(body)]() mutable {
    waiting_bytes_ -= size;
    try {
      (this->*route)({Field::parse(std::move(body), "the body"), defaults_}, responder);
    } catch (const std::exception& error) {
      refuse(error, *responder);
    }
  });
}

void Api::Routes::refuse(const std::exception& error, Responder& responder) {
  if (as_api_error(error).is_worth_retrying()) {
    metrics_.count_overload();
  }
  responder.send(openai::error_response(error));
}

Response Api::Routes::health() const {
  const Health health = service_.engine().health();
  return {.status = health == Health::ready ? 200 : 503,
          .body = fmt::format(R"({{"status":"{}"}})", name_of(health))};
}

Response Api::Routes::metrics() const {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = metrics_.report(service_.engine())};
}

template <Endpoint kEndpoint>
void Api::Routes::complete(const openai::Body& body, const std::shared_ptr<Responder>& responder) {
  const openai::Delivery delivery = openai::read_delivery(body);
  if (delivery.stream && !responder->can_stream()) {
    body["stream"].refuse("must be false where replies are given whole");
  }
  CompletionRequest request = openai::read_request(kEndpoint, body, traits_);
  auto writer = openai::make_reply_writer(kEndpoint, delivery, request, card_.name,
                                          service_.format().tokenizer(), responder);
  service_.submit(std::move(request), std::move(writer));
}

// vLLM's clients send "prompt" or "messages", and llama.cpp's send "content".
void Api::Routes::tokenize(const openai::Body& body, const std::shared_ptr<Responder>& responder) {
  const ChatFormat& format = service_.format();
  const Field text = body.any_of({"prompt", "content"});
  const Field add_special = body.any_of({"add_special_tokens", "add_special"});
  std::vector<int32_t> tokens;
  if (body["messages"]) {
    tokens = service_.prompt_builder().build(openai::read_chat_input(body)).tokens;
  } else if (!text.is_text()) {
    text.refuse_as_not("a string");
  } else if (add_special.flag().value_or(!body["content"])) {
    tokens = format.encode_completion(*text.text()).tokens;
  } else {
    tokens = format.tokenizer().encode(*text.text());
  }
  responder->send(openai::tokenize_response(tokens, card_.context_tokens));
}

void Api::Routes::detokenize(const openai::Body& body,
                             const std::shared_ptr<Responder>& responder) {
  const Tokenizer& tokenizer = service_.format().tokenizer();
  const Field tokens = body["tokens"];
  if (!tokens) {
    tokens.refuse_as_not("a list of token ids");
  }
  responder->send(openai::detokenize_response(decode(tokenizer, tokens.tokens(tokenizer.size()))));
}

void check_api_options(const ApiOptions& options, const ChatFormat& format) {
  const openai::Body body = {
      .own = Field::parse(R"({"messages": [{"role": "user", "content": "Hello"}]})", "a sample"),
      .defaults = Field::parse(options.default_request_params, kDefaultsSource)};
  try {
    openai::read_delivery(body);
    openai::read_request(Endpoint::chat, body, {.vocabulary = format.tokenizer().size()});
  } catch (const Error& error) {
    fail("{}: {}", kDefaultsSource, error.what());
  }
}

Api::Api(const ChatFormat& format, std::unique_ptr<Engine> engine, const ApiOptions& options)
    : routes_(std::make_unique<Routes>(format, std::move(engine), options)) {}

Api::~Api() = default;

void Api::handle(Request request, const std::shared_ptr<Responder>& responder) {
  routes_->handle(std::move(request), responder);
}

void Api::call(Request request, std::function<void(Response)> done) {
  handle(std::move(request), std::make_shared<CallbackResponder>(std::move(done)));
}

void Api::drain() {
  routes_->service().engine().drain();
}

void Api::cancel_all() {
  routes_->service().cancel_all();
}

Response error_response(const Request& /*head*/, int status, const std::string& reason) {
  return openai::error_response(ApiError(status, reason));
}

}  // namespace sloop::server
